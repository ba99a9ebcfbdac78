"""Maxima, integrals, sums and signs of an expression along one scalar variable, for many problems at once.

Every method starts from the same survey: `anchors` cuts the range into rays, `scan` samples them into cells, and
`sift` splits the cells until bounds settle each one. `ends` says what diverges.
"""
