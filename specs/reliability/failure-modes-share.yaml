title: The shares of three failure modes, one of them never seen
source: The posterior is Dirichlet(7.5, 2.5, 0.5), and each share is beta distributed.
prior:
  share: dirichlet([0.5, 0.5, 0.5])
likelihood:
  failures: multinomial(9, share)
observation:
  failures: [7, 2, 0]
expect:
  mmse:
    share:
      value: [5/7, 5/21, 1/21]
      sd: [sqrt(10/49/11.5), sqrt(80/441/11.5), sqrt(20/441/11.5)]
