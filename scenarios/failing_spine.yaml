# An uplink flaps and then a whole spine dies, during a training step on 256 H100s. See docs/studies/failing-spine.md.
topology: {kind: gpu_like, gpu: H100, nodes: 32, fabric: fat_tree}
routing: ecmp
sharing: fair
events:
  - &flap {at: 20 ms, links: [[leaf0, spine8]], factor: 0, duration: 30 ms, every: 50 ms, times: 3}
  - &spine {at: 175 ms, nodes: [spine_chassis0], factor: 0}
reroute_after: 10 ms
workload:
  - {kind: training, name: llama, model: llama3-8b, zero: 3, overlap: true, batch: 256, sequence: 2048}
sweep:
  events: [[], [*flap], [*spine], [*flap, *spine]]
  routing: [ecmp, spray, {kind: spray, balance: load}, adaptive]
  reroute_after: [1 ms, 10 ms, 200 ms]
  seed: [0, 1, 2, 3, 4]
