"""The statistic's laws, to six digits or more. Each file makes a Detector for one kind of problem, or gives None.

`gaussian` takes normal data, `independent` independent draws (through `one_number` and its `regions` if there is just
one, or only the greatest counts), and `outcomes` discrete data that can be listed. `compound` builds on their laws.
"""
