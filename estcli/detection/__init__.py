"""Tests between hypotheses: a rule, applied to the law of a statistic under each of them.

`rules` says what is asked, `laws` finds the statistic's distributions, and `thresholds` and `roc` read them. `binary`
makes the result of a test between two hypotheses, with the rule in `plain` units, and `m_ary` that among more.
`composite` first removes the unknowns that hypotheses leave free. `observed` evaluates the data.
"""
