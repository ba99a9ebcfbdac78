"""Integrating out latent lists whose entries fall into small groups that are independent given the other variables.

The log density is read as `terms`, each row of which uses one unit of each list. `nesting` takes the lists from the
innermost. Each level is one node of the graph (`integrals`), whose value comes from the adaptive `rules` of all its
groups at once. `elimination` prepares the coordinates, merges equal groups and splits many into parts, so that time and
memory are linear in the rows. `coordinates` and `forms` put the log density in a shape that suits the rules, and
effects that fall into no groups are `crossed`.
"""
