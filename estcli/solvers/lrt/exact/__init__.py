"""The statistic's laws, to six digits or more. Each file makes a Detector for one kind of problem, or gives None.

`gaussian` takes normal data, `independent` independent draws (through `one_number` and its `regions` if there is just
one), and `outcomes` discrete data that can be listed. `compound` and `greatest` build on the laws of those.
`depth` builds a law again where a threshold lies beyond the tails that it followed.
"""
