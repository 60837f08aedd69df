"""Each rank starts more busy threads than it has cores, as OpenMP and BLAS libraries do by default."""

from rankwatch.advice import launchers
from rankwatch.advice.measurements import Measurements
from rankwatch.advice.placement import crowding, waiting_share
from rankwatch.records.advice import Advice
from rankwatch.wording.text import counted


def advise(job: Measurements) -> Advice | None:
    crowd = crowding(job)
    if not crowd or not crowd.ranks <= crowd.available < crowd.threads:
        return None
    each = crowd.available // crowd.ranks
    # A library's own variable wins over OpenMP's.
    names = ["OMP_NUM_THREADS", *sorted({"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"} & job.setting.variables.keys())]
    gain = waiting_share(job) * (1 - job.loss("startup"))
    waited = f" {waiting_share(job):.0%} of the CPU time went to waiting for other threads or ranks." * (gain >= 0.1)
    # Threads that the program starts by itself do not follow the variables.
    follows = job.spent.spinning or not job.summary.functions or any(map(job.runs, ("omp", "blas", "mkl")))
    how = ". OpenMP, OpenBLAS and MKL all follow OMP_NUM_THREADS." if follows else ", by the program's own setting."
    return Advice(
        cause="It runs more threads than it has cores.",
        evidence=f"On {crowd.node.host}, {crowd.threads} busy threads shared {counted(crowd.available, 'core')}, and "
        f"{crowd.queued}.{waited}",
        remedy=f"Run {counted(each, 'thread')}{' a rank' * bool(job.summary.ranks)}{how}",
        paste=launchers.exported(job.setting, **dict.fromkeys(names, each)) if follows else None,
        gain=gain if gain >= 0.1 else None,
    )
