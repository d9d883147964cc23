# An example to copy: the image and the claim are yours to make. See docs/kubernetes.md.
backend: kubernetes
gpus_per_node: 8
namespace: bench
runner_image: example.com/infersweep:1
storage: {claim: results}
