"""From the end of a climb to a `peak` with its last digits, or to the reason why it is no maximum.

`refine` works in `natural` coordinates, and takes the first method that applies: Newton's (`regular`), the same with
some unknowns held (`active_set`), the profile along `ridges`, or the `barrier` `path`, across any `branches`.
"""
