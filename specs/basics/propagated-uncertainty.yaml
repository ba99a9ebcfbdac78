title: The power in a resistor, from an uncertain voltage and resistance
source: The two are independent, so the mean is E[volts^2] E[1/ohms], and the mean square E[volts^4] E[1/ohms^2].
prior:
  volts: normal(12, sd=0.2)
  ohms: uniform(95, 105)
derived:
  watts: volts^2/ohms
expect:
  mmse:
    watts:
      value: 144.04*log(105/95)/10
      sd: sqrt((12^4 + 6*144*0.04 + 3*0.04^2)/(95*105) - (144.04*log(105/95)/10)^2)
