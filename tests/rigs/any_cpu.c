/* PAPI counts nothing, not even the kernel's software events, on a CPU that libpfm does not know. Loaded in front of
   libpfm, this offers the kernel's raw events as such a CPU's own. On a known CPU it changes nothing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <perfmon/pfmlib.h>
#include <string.h>

typedef __typeof__(pfm_get_pmu_info) Describe;

static int knows_this_cpu(Describe *describe)
{
    for (pfm_pmu_t pmu = PFM_PMU_NONE; pmu < PFM_PMU_MAX; pmu++) {
        pfm_pmu_info_t info = {.size = sizeof info};
        if (describe(pmu, &info) == PFM_SUCCESS && info.is_present && info.type == PFM_PMU_TYPE_CORE &&
            strcmp(info.name, "ix86arch") != 0) /* which PAPI does not accept either */
            return 1;
    }
    return 0;
}

pfm_err_t pfm_get_pmu_info(pfm_pmu_t pmu, pfm_pmu_info_t *info)
{
    Describe *describe = (Describe *)dlsym(RTLD_NEXT, "pfm_get_pmu_info");
    pfm_err_t result = describe(pmu, info);
    if (result == PFM_SUCCESS && pmu == PFM_PMU_PERF_EVENT_RAW && !knows_this_cpu(describe))
        info->type = PFM_PMU_TYPE_CORE;
    return result;
}
