"""The published method, for `--method paper`.

Its baseline is fitted offline: trimmed by 10% at each end, in 30 clusters, with Gaussian tails. The default method's is
learnt online, on top of any trained one, in fixed half-octave buckets. It names one rank a window, where the default
clusters each rank alone.

Where the paper leaves a choice, rankwatch makes these:

- The observables are time, time off the CPU, context switches and page faults, and then any PAPI counters.
- The classifiers (`--classifier`) are scikit-learn's nearest to Weka's: log-loss gradient boosting for LogitBoost, an
  entropy tree for C4.5, a random forest, and extra trees for Random Committee.
- A training event is abnormal above the clean events' 99.9th percentile. The paper's threshold, their maximum plus
  three standard deviations, is `--threshold paper`; one stray preemption lifts it above every fault.
- Clean events are all those outside a fault, in faulty runs too.
- A constant observable gets a Gaussian as wide as a microsecond, half a count or 1% of its value, whichever is most.
- The five-event history does not reach back into the batch before.
- A context that training never saw is no fault.
"""
