"""The distribution of a test's statistic under each hypothesis. `base` has the interface, and `choice` the order.

`gaussian` is for normal data. `draws` sees independent ones, which `independent` hands to `scalar` (one number, with
its `regions`), `sums` or `order_statistics`. `transformed` builds on any of those, and `conditioning` takes
dependent and latent variables to them. The rest are `listed` as `tables`, or `sampled`.
"""
