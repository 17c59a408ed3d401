# For a Kubernetes work pool. The flow run's pod supervises, and creates the ranks' pods with the role of rbac.yaml.
#   prefect deploy --prefect-file deployments/kubernetes/prefect.yaml --all --no-prompt
name: rankmedic
pull:  # the image holds the code. Prefect 3.7 would take an empty list for its default, which is /opt/prefect
  - prefect.deployments.steps.set_working_directory:
      directory: /opt/rankmedic

deployments:
  - name: nightly-on-kubernetes
    entrypoint: rankmedic.flows.run_pipeline
    work_pool:
      name: kubernetes
      job_variables:
        image: team/supervisor:3
        service_account_name: rankmedic
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      pipeline: deployments/nightly.py:build
      params:
        root: "{{ $NIGHTLY_ROOT }}"
      engine: kubernetes
      image: team/crawl:3
      resources: {workers: 200, mem_per_cpu_gb: 2}
      slack_block: nightly
      storage_block: nightly
