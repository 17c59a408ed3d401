# From the folder above this one:
#   prefect deploy --prefect-file deployments/prefect.yaml --all --no-prompt
# Prefect stores parameters in plain text, so secrets stay in the blocks that they name.
name: rankmedic
pull:  # rankmedic is installed on the worker. Prefect 3.7 would take an empty list for its default
  - prefect.deployments.steps.set_working_directory:
      directory: .

definitions:
  pool: &pool
    name: rankmedic
    job_variables:
      working_dir: "{{ $PWD }}"

deployments:
  - name: nightly
    description: Runs the example pipeline, heals what can be healed, and reports to Slack.
    entrypoint: rankmedic.flows.run_pipeline
    work_pool: *pool
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      pipeline: "{{ $PWD }}/deployments/nightly.py:build"
      params:
        root: "{{ $NIGHTLY_ROOT }}"
      name: nightly
      timezone: UTC
      slack_block: nightly
      storage_block: nightly

  - name: by-language
    description: A flow of your own with the supervise task. S3 follows the worker's AWS_* variables.
    entrypoint: deployments/languages.py:languages
    work_pool: *pool
    parameters:
      root: "{{ $NIGHTLY_ROOT }}"
      slack_block: nightly

  - name: morning
    description: Diagnoses the night's logging folder, as for a pipeline that something else launches.
    entrypoint: rankmedic.flows.diagnose_run
    work_pool: *pool
    schedules:
      - cron: "0 7 * * *"
        timezone: UTC
    parameters:
      logging_dir: "{{ $NIGHTLY_ROOT }}/logs/{scheduled_date}"
      slack_block: nightly
      storage_block: nightly

  # No hook runs when a worker dies with its flow. Give this one a pool on another machine, if you have one.
  - name: watchdog
    description: Reports a supervised run that has crashed, has lost its worker, or is still queued.
    entrypoint: rankmedic.flows.check_silent_run
    work_pool: *pool
    triggers:
      - name: rankmedic lost worker
        type: event
        posture: Proactive
        after: [prefect.flow-run.heartbeat]
        expect: [prefect.flow-run.*]
        for_each: [prefect.resource.id]
        within: 600  # Prefect's heartbeat comes every 180 s
        parameters: &silent_run
          flow_run_id: "{{ event.resource.id }}"
      - name: rankmedic crashed flow
        type: event
        expect: [prefect.flow-run.Crashed]
        match_related:  # or a watchdog that crashes would start another
          prefect.resource.role: flow
          prefect.resource.name: "!check-silent-run"
        parameters: *silent_run
      - name: rankmedic still queued
        type: event
        posture: Proactive
        match_related:
          prefect.resource.role: flow
          prefect.resource.name: run-pipeline
        after: [prefect.flow-run.Late, prefect.flow-run.AwaitingConcurrencySlot]
        expect: [prefect.flow-run.Running, prefect.flow-run.Cancelled, prefect.flow-run.Crashed]
        for_each: [prefect.resource.id]
        within: 3600
        parameters: *silent_run
