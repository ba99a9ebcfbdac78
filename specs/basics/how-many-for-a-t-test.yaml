title: The power of a one-sample t test, and the sample that it needs
source: The noncentral t law on 33 degrees of freedom, with noncentrality 0.5*sqrt(34), from scipy.stats.nct
# estcli lrt how-many-for-a-t-test.yaml --find n=3:500 --integer --until power=0.8
# estcli lrt how-many-for-a-t-test.yaml --sweep delta=0:1:21 --plot
let:
  n: 34
prior:
  delta: flat
  s: flat(0, inf)
likelihood:
  y: {dist: "normal(delta, sd=s)", size: n}
hypotheses:
  zero: {given: {delta: 0}}
  shifted: {}
test:
  alpha: 0.05
  at: {delta: 0.5, s: 1}
expect:
  lrt:
    power: 0.8077775013
