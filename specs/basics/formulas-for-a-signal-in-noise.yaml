# A normal signal is read four times in normal noise. `estcli derive` gives each estimator with the spreads as letters.
title: A normal signal in normal noise, as formulas
source: Closed form. Precisions add, and the posterior mean weighs the readings by their share of the total
let: {sx: 2, sw: 0.5}
symbols: [sx, sw]
prior:
  x: normal(0, sd=sx)
likelihood:
  y: {dist: "x + normal(0, sd=sw)", size: 4}
expect:
  derive:
    formulas:
      ml: {x: mean(y)}
      mmse: {x: sx^2/(sx^2 + sw^2/len(y))*mean(y)}
    mse:
      ml: {x: sw^2/len(y)}
      mmse: {x: 1/(1/sx^2 + len(y)/sw^2)}
