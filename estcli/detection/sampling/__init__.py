"""The statistic's laws by simulation, where no exact method fits.

`detector` draws under each hypothesis. A tail that too few draws reach goes to `tilting` or to `splitting`.
"""
