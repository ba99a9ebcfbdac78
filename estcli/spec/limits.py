"""How large input may be. docs/spec.md states each of these."""

SPEC_BYTES = 32 * 2**20
VALUES = 250_000  # keys and values, a long list of plain numbers counting as one
NESTING = 50  # lists and mappings inside one another
ALIASED_VALUES = 200_000  # values that aliases and merge keys add; a long text counts one for each 8 characters
FORMULA_CHARACTERS = 200_000
FORMULA_DEPTH = 200  # brackets and operations inside one another
DATA_BYTES = 2**30  # of a data file, and of one array unpacked from it
