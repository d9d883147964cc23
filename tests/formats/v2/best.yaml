version: 1
name: r
model: {id: a/b}
command: [serve]
workloads:
  w: {type: fixed, isl: 1024, osl: 256}
target: median_intvty>40.2
topologies:
- shape: agg
  args: {kind: fast}
  tp: 1
  concurrency: 49
