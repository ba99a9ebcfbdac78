"""A command and its options -> outcomes, for Python and for the command line alike.

`commands` says which options each command takes, and a `request` checks them and does the work. `functions` are what
`import estcli` offers, and they return `answers`.
"""
