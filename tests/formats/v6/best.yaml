version: 1
name: r
model: {id: a/b}
command: ["true"]
workloads:
  w: {type: fixed, isl: 1024, osl: 256}
topologies:
- {shape: agg, concurrency: 4}
target: median_intvty>40.2
args: {cc: x}
workdir: /
