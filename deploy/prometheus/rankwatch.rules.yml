# Severity `page` wakes someone, and only a lasting fault has it. `warning` and `info` can wait.
# A job id, a process name, a user and an account are users' text. Labels hold them as they are; in annotations,
# a character that could be markup or a command becomes `?`.
groups:
  - name: rankwatch-faults
    interval: 30s
    rules:
      # Half an hour of memory keeps an alert firing over a failed scrape, a restart and a fault that comes back, and
      # until Alertmanager's next `group_interval`. Type and cause are dropped because the daemon may correct them.
      - record: rankwatch:fault:recent
        expr: |
          max without (type, cause) (
            max_over_time(rankwatch_fault_info{type!~"slow|hang", severity="page"}[30m])
            or max_over_time(rankwatch_fault_info{type!~"slow|hang", cause!~"own_job|quota|io"}[30m])
          )

      - alert: RankwatchFault
        expr: rankwatch:fault:recent{severity="page"} or ignoring (severity) rankwatch:fault:recent
        labels:
          severity: "{{ $labels.severity }}"
        annotations:
          summary: >-
            Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} on {{ $labels.instance }}:
            {{ with $labels.rank }}rank {{ . }}{{ else }}several ranks{{ end }} lost time to
            {{ with $labels.culprit }}{{ reReplaceAll `[^\pL\pN_ .:/+-]` "?" . }}{{ else }}an unidentified task{{ end }}
          type: >-
            {{ range $i, $fault := printf
            "group by (type) (max_over_time(rankwatch_fault_info{instance=%q,job_id=%q,rank=%q,culprit=%q}[30m]))"
            $labels.instance $labels.job_id $labels.rank $labels.culprit | query | sortByLabel "type" }}
            {{- if $i }}, {{ end }}{{ $fault.Labels.type }}{{ end }}
          owner: >-
            {{ range $i, $job := printf "max_over_time(rankwatch_fault_job_info{instance=%q,job_id=%q}[30m])"
            $labels.instance $labels.job_id | query | sortByLabel "user" }}
            {{- if $i }}, {{ end }}{{ reReplaceAll `[^\pL\pN_.+-]` "?" $job.Labels.user }}
            {{- with $job.Labels.account }} ({{ reReplaceAll `[^\pL\pN_.+-]` "?" . }}){{ end }}{{ end }}
          runbook: docs/operators/runbook.md#rankwatchfault

      # It takes the worst severity of its faults, so that it travels in their notification.
      # "Or more", because Prometheus sends a changed count only once a minute.
      - alert: RankwatchJobHitOnSeveralNodes
        expr: |
          (count by (cluster, job_id) (group by (cluster, job_id, instance) (rankwatch:fault:recent)) >= 2)
          * on (cluster, job_id) group_left (severity) (
            group by (cluster, job_id, severity) (rankwatch:fault:recent{severity="page"})
            or on (cluster, job_id) group by (cluster, job_id, severity) (rankwatch:fault:recent)
          )
        labels:
          severity: "{{ $labels.severity }}"
        annotations:
          summary: Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} lost time on {{ $value }} nodes or more
          runbook: docs/operators/runbook.md#rankwatchjobhitonseveralnodes

      # These two may be healthy work until they have lasted, so only their pages come through.
      - alert: RankwatchSlowRank
        expr: max without (type, cause) (max_over_time(rankwatch_fault_info{type="slow", severity="page"}[30m]))
        labels:
          severity: page
        annotations:
          summary: >-
            Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} on {{ $labels.instance }}:
            {{ with $labels.rank }}rank {{ . }} runs{{ else }}several ranks run{{ end }} slowly
          runbook: docs/operators/runbook.md#rankwatchslowrank

      - alert: RankwatchHang
        expr: max without (type, cause) (max_over_time(rankwatch_fault_info{type="hang", severity="page"}[30m]))
        labels:
          severity: page
        annotations:
          summary: >-
            Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} hangs on {{ $labels.instance }}
            {{- with $labels.rank }}, at rank {{ . }}{{ end }}
          runbook: docs/operators/runbook.md#rankwatchhang

      - record: rankwatch:launch_ranks:share
        expr: |
          sum by (cluster, launch, state) (rankwatch_launch_ranks_share)
          * on (cluster, launch) group_left (job_id, step)
          topk by (cluster, launch) (1, group by (cluster, launch, job_id, step) (rankwatch_launch_info))

      # The judge's rule: no rank makes progress, some wait in MPI, and either one is stopped or no more are outside MPI
      # than wait. The shares add up to 1 only if every node is scraped. `for` stands for `hang_page_seconds`.
      - alert: RankwatchJobHangsAcrossNodes
        expr: |
          group by (cluster, job_id, step) (
            sum without (state) (rankwatch:launch_ranks:share) > 0.99999
            and ignoring (state) rankwatch:launch_ranks:share{state="waiting"} > 0
            and ignoring (state) (
              rankwatch:launch_ranks:share{state="stopped"} > 0
              or ignoring (state) rankwatch:launch_ranks:share{state="waiting"} + 1e-9
                >= ignoring (state) rankwatch:launch_ranks:share{state="elsewhere"}
            )
          )
          unless on (cluster, job_id) (rankwatch_fault_info{type="hang"} or rankwatch_judge_fault_info{type="hang"})
        for: 10m
        labels:
          severity: page
        annotations:
          summary: >-
            Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} hangs:
            {{ with printf "topk(3, rankwatch_job_waiting{job_id=%q,step=%q} == 0)" $labels.job_id $labels.step
            | query | sortByLabel "instance" }}its ranks wait for{{ range . }} {{ .Labels.instance }}{{ end }}
            {{- else }}every rank waits inside MPI{{ end }}
          runbook: docs/operators/runbook.md#rankwatchjobhangsacrossnodes

      - alert: RankwatchWholeJob
        expr: max without (instance, finding) (max_over_time(rankwatch_judge_fault_info{severity="page"}[30m]))
        labels:
          severity: page
        annotations:
          summary: >-
            Job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }}
            {{ if eq $labels.type "hang" }}hangs at{{ else if eq $labels.type "network" }}waits for the link of
            {{- else }}waits for{{ end }} {{ reReplaceAll `[^\w.+-]` "?" $labels.host }}
          runbook: docs/operators/runbook.md#rankwatchwholejob

  # Apart, because it reads the most series, and must not hold up a page.
  - name: rankwatch-patterns
    interval: 1m
    rules:
      - record: rankwatch:faults:increase30m
        expr: |
          sum without (type, cause, severity) (
            increase(rankwatch_faults_total{type!~"slow|hang", cause!~"own_job|quota|io"}[30m])
          )

      # This rule and the next blame a node, so they need jobs of two users: one user can make a job report anything.
      # If all of the faults hit one job, it has that job's id, and Alertmanager leaves it to the job's notification.
      - alert: RankwatchRepeatedFaults
        expr: |
          (rankwatch:faults:increase30m >= 10 and rankwatch_node_users_hurt >= 2)
          * ignoring (job_id) group_right () group without (rank, culprit, severity) (rankwatch:fault:recent)
          and ignoring (job_id) count without (job_id) (group without (rank, culprit, severity) (rankwatch:fault:recent)) == 1
          or ignoring (job_id) (rankwatch:faults:increase30m >= 10 and rankwatch_node_users_hurt >= 2)
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} had {{ printf "%.0f" $value }} faults in 30 minutes'
          runbook: docs/operators/runbook.md#rankwatchrepeatedfaults

      - alert: RankwatchCostlyNode
        expr: increase(rankwatch_node_cost_core_seconds_total[6h]) / 3600 > 100 and rankwatch_node_users_hurt >= 2
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} cost its jobs {{ printf "%.0f" $value }} core-hours in 6 hours'
          runbook: docs/operators/runbook.md#rankwatchcostlynode

      # Nodes with the same `fill` run about as many of the job's ranks: the numbers differ by under a fifth.
      # The second half is for daemons that do not name their processor.
      - record: rankwatch:job_fill:info
        expr: |
          count_values without () ("fill", round(4 * log2(rankwatch_job_ranks_share)))
          * ignoring (job_id, step, fill, processor) group_left (processor) rankwatch_processor_info
          or ignoring (processor) count_values without () ("fill", round(4 * log2(rankwatch_job_ranks_share)))

      # Each region is set beside the job's quicker nodes, and the node's middle region decides. Only nodes with the
      # same processor count, and only those as full: an emptier one has more turbo, cache and bandwidth for each rank.
      - alert: RankwatchSlowNode
        expr: |
          quantile without (region, fill, processor) (0.5,
            (
              rankwatch_region_seconds
              * ignoring (region, fill, processor) group_left (fill, processor) rankwatch:job_fill:info
            )
            / on (cluster, job_id, step, region, fill, processor) group_left () (
              quantile by (cluster, job_id, step, region, fill, processor) (0.25,
                rankwatch_region_seconds
                * ignoring (region, fill, processor) group_left (fill, processor) rankwatch:job_fill:info
              )
              and count by (cluster, job_id, step, region, fill, processor) (
                rankwatch_region_seconds
                * ignoring (region, fill, processor) group_left (fill, processor) rankwatch:job_fill:info
              ) > 1
            )
          ) > 1.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} runs job {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} slower than its other nodes do
          runbook: docs/operators/runbook.md#rankwatchslownode

      # A node names the job only with `job_details_in_metrics`.
      - alert: RankwatchUnapprovedCode
        expr: |
          group by (cluster, job_id, user, account, code) (max_over_time(rankwatch_job_flag_info{flag="unapproved"}[30m]))
          or group by (cluster, instance) (
            increase(rankwatch_jobs_flagged_total{flag="unapproved"}[30m]) > 0
            unless on (cluster, instance) max_over_time(rankwatch_job_flag_info{flag="unapproved"}[30m])
          )
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if $labels.instance }}A job on {{ $labels.instance }} ran a code that{{ else }}Job
            {{ reReplaceAll `[^\w.+-]` "?" $labels.job_id }} of {{ reReplaceAll `[^\pL\pN_.+-]` "?" $labels.user }}
            ran {{ $labels.code }}, which{{ end }} is not approved for it
          runbook: docs/operators/runbook.md#rankwatchunapprovedcode

  - name: rankwatch-health
    interval: 1m
    rules:
      - alert: RankwatchDaemonDown
        expr: up{job="rankwatch"} == 0 or absent(up{job="rankwatch"})
        for: 10m # longer than a reboot
        labels:
          severity: warning
        annotations:
          summary: "{{ with $labels.instance }}The daemon on {{ . }} does not answer{{ else }}No daemon is being scraped{{ end }}"
          runbook: docs/operators/runbook.md#rankwatchdaemondown

      - alert: RankwatchJudgeMissesNode
        expr: rankwatch_judge_node_silent_seconds > 600
        labels:
          severity: warning
        annotations:
          summary: The judge has not heard from {{ reReplaceAll `[^\w.+-]` "?" $labels.host }} for 10 minutes
          runbook: docs/operators/runbook.md#rankwatchjudgemissesnode

      - alert: RankwatchDaemonStuck
        expr: rankwatch_loop_age_seconds > 30
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} answers, but its main loop has stopped
          runbook: docs/operators/runbook.md#rankwatchdaemonstuck

      # systemd's watchdog restarts a stuck daemon before the two rules above can see it.
      - alert: RankwatchDaemonRestarting
        expr: changes(rankwatch_process_start_time_seconds[1h]) >= 4
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} started {{ $value }} times in an hour
          runbook: docs/operators/runbook.md#rankwatchdaemonrestarting

      - alert: RankwatchEventsDropped
        expr: |
          rate(rankwatch_events_dropped_total[5m])
          / (rate(rankwatch_events_dropped_total[5m]) + rate(rankwatch_events_total[5m])) > 0.01
        for: 10m # the drops of a restart arrive all at once
        labels:
          severity: warning
        annotations:
          summary: The jobs on {{ $labels.instance }} cannot send {{ humanizePercentage $value }} of their events
          runbook: docs/operators/runbook.md#rankwatcheventsdropped

      - alert: RankwatchStoreDown
        expr: rankwatch_store_up == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} cannot use its {{ $labels.store }}
          runbook: docs/operators/runbook.md#rankwatchstoredown

      - alert: RankwatchSocketDown
        expr: rankwatch_socket_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: No new job can reach the daemon on {{ $labels.instance }}
          runbook: docs/operators/runbook.md#rankwatchsocketdown

      - alert: RankwatchPublisherDown
        expr: rankwatch_publisher_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Another program on {{ $labels.instance }} has the port for subscribers
          runbook: docs/operators/runbook.md#rankwatchpublisherdown

      # Here and below, a second line is for a count that was above 0 at the first scrape, which shows no increase.
      - alert: RankwatchErrors
        expr: |
          increase(rankwatch_errors_total[1h]) > 0
          or (rankwatch_errors_total > 0 and ignoring (part) time() - rankwatch_process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} had an error in a {{ $labels.part }}, and went on
          runbook: docs/operators/runbook.md#rankwatcherrors

      - alert: RankwatchCapReached
        expr: increase(rankwatch_caps_reached_total{cap!="suspects"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} reached its cap on {{ $labels.cap }}
          runbook: docs/operators/runbook.md#rankwatchcapreached

      - alert: RankwatchRepaired
        expr: |
          increase(rankwatch_repairs_total[1h]) > 0
          or (rankwatch_repairs_total > 0 and ignoring (part) time() - rankwatch_process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} found its {{ $labels.part }} deleted or damaged, and made it anew
          runbook: docs/operators/runbook.md#rankwatchrepaired

      - alert: RankwatchLogLinesLost
        expr: |
          increase(rankwatch_log_lines_lost_total[1h]) > 0
          or (rankwatch_log_lines_lost_total > 0 and time() - rankwatch_process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} could not write some lines of its log
          runbook: docs/operators/runbook.md#rankwatchloglineslost

      - alert: RankwatchConfigRefused
        expr: rankwatch_config_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} refused its new config, and will not start with it
          runbook: docs/operators/runbook.md#rankwatchconfigrefused

      - alert: RankwatchModelRefused
        expr: |
          increase(rankwatch_models_refused_total[1h]) > 0
          or (rankwatch_models_refused_total > 0 and time() - rankwatch_process_start_time_seconds < 3600)
        labels:
          severity: warning
        annotations:
          summary: The daemon on {{ $labels.instance }} refused a new model file
          runbook: docs/operators/runbook.md#rankwatchmodelrefused

      - alert: RankwatchModelStale
        expr: count by (cluster, model) (time() - rankwatch_model_modified_time_seconds > 30 * 86400)
        for: 1h
        labels:
          severity: info
        annotations:
          summary: The model of {{ $labels.model }} is over 30 days old on {{ $value }} of the nodes
          runbook: docs/operators/runbook.md#rankwatchmodelstale
