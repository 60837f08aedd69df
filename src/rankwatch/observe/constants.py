"""The numbers that are set by hand in a node's detection of slowdowns, from the measurement to the cause.

Three more are settings: `window_seconds`, `max_gap_seconds` and `min_lost_seconds`. `refresh` fits what is normal, the
classifier, and the evidence that confirms a fault. Shares are from 0 to 1.
"""

# Spans of time
COMPARISON_SECONDS = 0.2  # that an observation of speed covers, which is one batch from each shim
LONG_GAP_SECONDS = 1.8  # τ for all but a stolen core: writes come in bursts, and probes miss much of what they look for
WARM_UP_SECONDS = 3.0  # in which a job is still setting up, so that it is no guide to what is normal
RECENT_SECONDS = 5.0  # of a thread's past, with which its speed is compared; many steps, and yet one phase
LASTING_SECONDS = 10.0  # after which a change that the node cannot explain is not going to pass by itself
MEMORY_SECONDS = 120.0  # over which histories fade, so that they follow the job

# Counts
FEW_READINGS = 3  # so that one stray reading decides nothing
MIN_EVENTS = 16  # in a context's histogram; with fewer, most of its buckets are empty by chance

# How much of a thread's time, or of a loss, matters
LEAST_SHARE = 0.05  # less costs too little to matter, and healthy cores vary by as much
NOTABLE_SHARE = 0.1  # from which the cause is looked for; a node's own services take less
FAULT_SHARE = 0.15  # from which waiting is a fault; a task at nice 10, or ordinary output, takes less
SUBSTANTIAL_SHARE = 0.25  # from which a sign can explain a slowdown; every probe misses some of what it measures
CULPRIT_SHARE = 0.4  # of a loss, that suspects must have run for; scans miss its start and its end
GREAT_SLOWDOWN = 3.0  # times; no healthy core varies by as much
NEWS_FACTOR = 2.0  # times the last loss to a disk or a quota, from which the next is reported too

# Abnormality, which is -log p
LEAST_ABNORMALITY = 1.5  # what is seen over a fifth of the time is normal
RARE = 3.0  # once in twenty
TAIL_WIDTH_BUCKETS = 2.0  # of the Gaussian tail beyond the values seen so far, which for an event is a factor of two

# Evidence, which is in seconds
FALSE_ALERTS_AN_HOUR = 1.0  # of each label, in jobs like those of the clean runs
LEAST_EVIDENCE_SECONDS = 1.1  # however quiet the clean runs, since one garbage collection is no fault
LEAST_DISK_EVIDENCE_SECONDS = 0.8  # likewise one slow write; it takes some samples to show that a thread is blocked
LONGEST_STEP_SECONDS = 0.5  # that one observation counts for, so that two long steps are not enough
SURE_ODDS = 7.0  # from which the classifier's opinion counts in full
NORMAL_WEIGHT = 2.0  # of a normal second against a faulty one, so that a fault fills two thirds of its time

# The power of a probe's ratio by which its cause slows a job
UNITS_POWER = 0.5  # few codes fill the execution units as the probe does
GAP_POWER = 1.5  # at most; probes meet only a few of the interruptions, so their figure is rough
MEMORY_POWER = 3.0  # at most; lines that are driven out of a cache cost far more than the probe's do

# Extended probes
HIT_SECONDS = 2e-4  # a gap in an ordinary probe that is a sign in itself; the kernel's tick is shorter
REQUESTS_A_SECOND = 0.05  # that may find nothing, so that those take 0.025% of the time
ABNORMALITY_A_REQUEST = 0.2  # by which each further one that finds nothing raises the bar for the next

# What healthy kernels and hardware show. Clocks are shares of the rated one, or of a lower one that was asked for.
TIME_SLICE_SECONDS = 0.006  # the most that one preemption costs under Linux's default scheduler
QUIET_FAULTS_A_SECOND = 2000.0  # page faults; fewer cost nothing, so a rise from none to some is no news
VECTOR_CLOCK = 0.8  # wide vectors commonly lower it this far
STUCK_CLOCK = 0.45  # and on some processors to about a half
CORRECTED_ERRORS_A_SECOND = 10.0  # a few are common, and cost nothing
SWAP_INS_A_SECOND = 100.0  # pages; a service that wakes reads fewer
DISK_BYTES_A_SECOND = 1e6  # a node's logs write less
