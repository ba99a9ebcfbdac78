title: Where a fitted line crosses zero
source: The slope is normal(2, sd=0.1), so it has some density at 0, where -a/b has a pole. The median is -E[a]/E[b].
let:
  x: [-1, -1, 1, 1]
prior:
  a: flat
  b: flat
likelihood:
  y: normal(a + b*x, sd=0.2)
observation:
  y: [-1.1, -0.9, 2.9, 3.1]
derived:
  crossing: -a/b   # has no mean; a note gives its median and interval
  crosses_left_of_zero: a > 0 and b > 0
expect:
  mmse:
    a: {value: 1, sd: 0.1}
    b: {value: 2, sd: 0.1}
    crossing: {value: null}
    crosses_left_of_zero: 1
