# A target fluctuates from pulse to pulse (Swerling 2), so each pulse's power is exponential. The ratio then rises
# with the summed power, which is gamma. Add --roc for the whole curve, or --sweep snr_db=0:15:16 for power against SNR.
title: Two pulses from a fluctuating target
source: Closed form. For two pulses, P(sum > x) = (1 + x) exp(-x), with x in units of the mean power
let:
  snr_db: 15
  gain: 1 + 10^(snr_db/10)
  edge: 16.688420790859922 # the x at which (1 + x) exp(-x) is 1e-6
likelihood:
  power: {dist: exponential(mean=level), size: 2}
hypotheses:
  noise: {given: {level: 1}}
  target: {given: {level: gain}}
test: {alpha: 1e-6}
observation:
  power: [14, 6]
expect:
  lrt:
    log_threshold: edge*(1 - 1/gain) - 2*log(gain)
    power: (1 + edge/gain)*exp(-edge/gain)
    decision: target
    p_value: 21*exp(-20)
