# Prometheus rules. They expect the daemon's scrape job to be named lockstep.
groups:
  - name: lockstep
    rules:
      - alert: LockstepHalted
        expr: max by (gitsync_namespace, gitsync) (lockstep_phase{phase="Halted"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Run: lockstep status {{ $labels.gitsync }} -n {{ $labels.gitsync_namespace }}"
      - alert: LockstepWaitsForApproval
        expr: max by (gitsync_namespace, gitsync) (lockstep_at_gate) == 1
        for: 1h
        labels: {severity: warning}
      - alert: LockstepQueueIsOld
        expr: max by (gitsync_namespace, gitsync) (lockstep_queue_age_seconds) > 4 * 3600
        for: 30m
        labels: {severity: warning}
      - alert: LockstepDriftStays
        expr: max by (gitsync_namespace, gitsync) (lockstep_drifted_objects) > 0
        for: 30m
        labels: {severity: warning}
      - alert: LockstepObjectIsStuck
        expr: max by (gitsync_namespace, gitsync) (lockstep_stuck_objects) > 0
        for: 15m
        labels: {severity: warning}
      - alert: LockstepScheduleFailed
        expr: max by (gitsync_namespace, gitsync) (lockstep_schedules_failing) > 0
        labels: {severity: critical}
      - alert: LockstepScheduleIsLate
        expr: max by (gitsync_namespace, gitsync) (lockstep_schedule_delay_seconds) > 3600
        labels: {severity: warning}
      - alert: LockstepCannotFetch
        expr: sum by (repo) (increase(lockstep_fetch_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
      - alert: LockstepKeepsRetrying
        expr: max by (gitsync_namespace, gitsync) (lockstep_retrying) == 1
        for: 15m
        labels: {severity: warning}
      - alert: LockstepCannotReport
        expr: max by (gitsync_namespace, gitsync) (lockstep_reports_failing) == 1
        for: 15m
        labels: {severity: warning}
      - alert: LockstepIsDown
        expr: absent(up{job="lockstep"} == 1)
        for: 5m
        labels: {severity: critical}
