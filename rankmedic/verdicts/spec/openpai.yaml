# The 53 codes of the job exit spec of Microsoft OpenPAI (MIT licence). The codes, phrases and enum fields are
# OpenPAI's; the reasons and solutions are ours. An exit code selects its entry. The patterns serve logs without one.
version: 1
issuers: [PAI_LAUNCHER, PAI_OS, PAI_RUNTIME, PAI_YARN, USER_CONTAINER]
causers:
  - PAI_DOCKER
  - PAI_LAUNCHER
  - PAI_OS
  - PAI_RUNTIME
  - PAI_YARN
  - RESOURCE_ALLOCATION_TIMEOUT
  - UNKNOWN
  - USER_CONTAINER
  - USER_RETRY
  - USER_STOP
  - USER_SUBMISSION
entries:

  - code: 154
    phrase: CONTAINER_EXIT_CODE_FILE_LOST
    issuer: PAI_YARN
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The file that held the exit code was gone when the node manager looked for it.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the node for restarts and
      disk faults.

  - code: 130
    phrase: CONTAINER_KILLED_BY_SIGINT
    issuer: PAI_OS
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container received SIGINT.
    solution: Wait for the retry. If it keeps happening, find what sends the signal.
    pattern: {exception: KeyboardInterrupt}

  - code: 132
    phrase: CONTAINER_KILLED_BY_SIGILL
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The program ran an instruction that the CPU does not have.
    solution: Use a build made for the cluster's CPUs.
    pattern: {log: 'Illegal instruction'}

  - code: 134
    phrase: CONTAINER_KILLED_BY_SIGABRT
    issuer: USER_CONTAINER
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: RUNNING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: The program called abort.
    solution: Read the log for the check that failed.
    pattern: {log: 'Aborted \(core dumped\)'}

  - code: 135
    phrase: CONTAINER_KILLED_BY_SIGBUS
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The program made a memory access that the hardware cannot serve, such as an unaligned one.
    solution: Debug the native code that crashed.
    pattern: {log: 'Bus error'}

  - code: 136
    phrase: CONTAINER_KILLED_BY_SIGFPE
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The program made an arithmetic fault, such as an integer division by zero.
    solution: Debug the native code that crashed.
    pattern: {log: 'Floating point exception'}

  - code: 137
    phrase: CONTAINER_KILLED_BY_SIGKILL
    issuer: PAI_OS
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container received SIGKILL.
    solution: Wait for the retry. If it keeps happening, find what sends the signal.
    pattern: {log: '\bKilled$'}

  - code: 139
    phrase: CONTAINER_KILLED_BY_SIGSEGV
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The program touched memory that is not its own.
    solution: Debug the native code that crashed.
    pattern: {log: 'Segmentation fault'}

  - code: 141
    phrase: CONTAINER_KILLED_BY_SIGPIPE
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The program wrote to a pipe that nobody reads.
    solution: Find out why the reader exited.

  - code: 143
    phrase: CONTAINER_KILLED_BY_SIGTERM
    issuer: PAI_OS
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container received SIGTERM.
    solution: Wait for the retry. If it keeps happening, find what sends the signal.
    pattern: {log: '\bTerminated$'}

  - code: 193
    phrase: CONTAINER_DOCKER_RUN_FAILED
    issuer: PAI_RUNTIME
    causer: PAI_DOCKER
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Docker could not start the container.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check Docker on the node.

  - code: 196
    phrase: CONTAINER_OOM_KILLED_BY_DOCKER
    issuer: PAI_RUNTIME
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: The container went over the memory it had asked for.
    solution: Ask for more memory, or divide the work among more tasks.

  - code: 198
    phrase: CONTAINER_OOD_KILLED_BY_DISKCLEANER
    issuer: PAI_RUNTIME
    causer: USER_CONTAINER
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: disk
    reason: The node's disk went over its limit, and this container was using the most.
    solution: Make each task use less disk.

  - code: 255
    phrase: CONTAINER_RUNTIME_UNKNOWN_FAILURE
    issuer: PAI_RUNTIME
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: COMPLETING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: The runtime cannot say why the container failed.
    solution: Read the container's log.

  - code: 256
    phrase: CONTAINER_RUNTIME_EXIT_ABNORMALLY
    issuer: PAI_RUNTIME
    causer: PAI_RUNTIME
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: The container ended with a positive code that the table does not define.
    solution: Read the container's log, and look the code up in the program's manual.

  - code: 0
    phrase: SUCCEEDED
    issuer: USER_CONTAINER
    causer: USER_CONTAINER
    type: USER_SUCCESS
    stage: COMPLETING
    behavior: UNKNOWN
    reaction: NEVER_RETRY
    reason: The container exited with 0.
    solution: Nothing.

  - code: -7100
    phrase: CONTAINER_INVALID_EXIT_STATUS
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Setting up the container's environment failed.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the node manager's log.

  - code: -7101
    phrase: CONTAINER_NOT_AVAILABLE_EXIT_STATUS
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The process that runs the container could not be created.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the node manager's log.

  - code: -7102
    phrase: CONTAINER_NODE_DISKS_FAILED
    issuer: PAI_LAUNCHER
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The node's local disks are faulty or full.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check those disks.

  - code: -7103
    phrase: CONTAINER_PORT_CONFLICT
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Another process had a port that the container asked for.
    solution: Wait for the retry, or ask for other ports.

  - code: -7110
    phrase: CONTAINER_ABORTED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: YARN ended the container.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check YARN's logs.

  - code: -7111
    phrase: CONTAINER_NODE_LOST
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The node's manager stopped reporting for too long.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check that node.

  - code: -7112
    phrase: CONTAINER_EXPIRED
    issuer: PAI_LAUNCHER
    causer: RESOURCE_ALLOCATION_TIMEOUT
    type: RESOURCE_ALLOCATION_TIMEOUT
    stage: ALLOCATING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: The container was allocated, and expired before the job's other containers were.
    solution: Ask for fewer resources, or have the quota raised.

  - code: -7113
    phrase: CONTAINER_ABORTED_ON_AM_RESTART
    issuer: PAI_LAUNCHER
    causer: RESOURCE_ALLOCATION_TIMEOUT
    type: RESOURCE_ALLOCATION_TIMEOUT
    stage: ALLOCATING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: The application master restarted, and its pending allocation was dropped.
    solution: Wait for the retry. If it keeps happening, ask for fewer resources.

  - code: -7120
    phrase: CONTAINER_PREEMPTED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container ran on borrowed capacity, which its owner took back.
    solution: Wait for the retry, or keep within the virtual cluster's own quota.

  - code: -7121
    phrase: CONTAINER_RUNTIME_VIRTUAL_MEMORY_EXCEEDED
    issuer: PAI_LAUNCHER
    causer: PAI_RUNTIME
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The runtime, not the job, used more virtual memory than it had asked for.
    solution: Report it to the cluster's administrator.

  - code: -7122
    phrase: CONTAINER_RUNTIME_PHYSICAL_MEMORY_EXCEEDED
    issuer: PAI_LAUNCHER
    causer: PAI_RUNTIME
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The runtime, not the job, used more physical memory than it had asked for.
    solution: Report it to the cluster's administrator.

  - code: -7123
    phrase: CONTAINER_KILLED_BY_AM
    issuer: PAI_LAUNCHER
    causer: PAI_LAUNCHER
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application master turned the allocated container down.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the application master's
      log.

  - code: -7124
    phrase: CONTAINER_KILLED_BY_RM
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The resource manager ended a container that it had no record of.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the resource manager's log.

  - code: -7125
    phrase: CONTAINER_KILLED_ON_APP_COMPLETION
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container outlived its application.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check why the application ended.

  - code: -7126
    phrase: CONTAINER_EXTERNAL_UTILIZATION_SPIKED
    issuer: PAI_LAUNCHER
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Work outside YARN suddenly took the node's resources.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check what else runs on the node.

  - code: -7150
    phrase: CONTAINER_NM_LAUNCH_FAILED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The node manager could not launch the container.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the node manager's log.

  - code: -7151
    phrase: CONTAINER_RM_RESYNC_LOST
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: After a resync, the resource manager did not list the container.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the resource manager's log.

  - code: -7152
    phrase: CONTAINER_RM_RESYNC_EXCEEDED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: After a resync, the container was one more than the job should have.
    solution: Report it to the cluster's administrator.

  - code: -7153
    phrase: CONTAINER_MIGRATE_TASK_REQUESTED
    issuer: PAI_LAUNCHER
    causer: USER_RETRY
    type: USER_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A user asked for the task to move to another node.
    solution: Wait for it to start there.

  - code: -7154
    phrase: CONTAINER_AGENT_EXPIRED
    issuer: PAI_LAUNCHER
    causer: PAI_OS
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The container's agent sent no heartbeat in time.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the node's load and network.

  - code: -7200
    phrase: AM_RM_HEARTBEAT_YARN_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: USER_SUBMISSION
    type: USER_FAILURE
    stage: SUBMITTING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The resource manager rejected the application master's heartbeat.
    solution: Correct the job's configuration, for example its node label.

  - code: -7201
    phrase: AM_RM_HEARTBEAT_IO_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application master could not deliver its heartbeat.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check that the resource manager is
      up.

  - code: -7202
    phrase: AM_RM_HEARTBEAT_UNKNOWN_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: UNKNOWN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application master's heartbeat failed, and no reason was given.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the application master's
      log.

  - code: -7203
    phrase: AM_RM_HEARTBEAT_SHUTDOWN_REQUESTED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The resource manager ordered the application master to stop.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the resource manager's log.

  - code: -7250
    phrase: AM_UNKNOWN_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: PAI_LAUNCHER
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application master met an error that it does not know.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the application master's
      log.

  - code: -7251
    phrase: AM_NON_TRANSIENT_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: USER_SUBMISSION
    type: USER_FAILURE
    stage: SUBMITTING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The application master found the job's configuration invalid.
    solution: Correct the configuration, for example its data folder.

  - code: -7252
    phrase: AM_GANG_ALLOCATION_TIMEOUT
    issuer: PAI_LAUNCHER
    causer: RESOURCE_ALLOCATION_TIMEOUT
    type: RESOURCE_ALLOCATION_TIMEOUT
    stage: ALLOCATING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: The job needs all its containers at once, and did not get them in time.
    solution: Ask for fewer resources, or have the quota raised.

  - code: -7300
    phrase: APP_SUBMISSION_YARN_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: USER_SUBMISSION
    type: USER_FAILURE
    stage: SUBMITTING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: YARN refused the job.
    solution: Correct the job's configuration, for example its virtual cluster.

  - code: -7301
    phrase: APP_SUBMISSION_IO_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: SUBMITTING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The job could not be sent to the resource manager.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check that the resource manager is
      up.

  - code: -7302
    phrase: APP_SUBMISSION_UNKNOWN_EXCEPTION
    issuer: PAI_LAUNCHER
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: SUBMITTING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: Submitting the job failed, and no reason was given.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check the launcher's log.

  - code: -7303
    phrase: APP_KILLED_UNEXPECTEDLY
    issuer: PAI_LAUNCHER
    causer: UNKNOWN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Someone killed the application at the resource manager, bypassing the launcher.
    solution: Wait for the retry. To stop a job for good, stop it through OpenPAI.

  - code: -7350
    phrase: APP_RM_RESYNC_LOST
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: UNKNOWN
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: After a resync, the resource manager did not list the application.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check the resource manager's log.

  - code: -7351
    phrase: APP_STOP_FRAMEWORK_REQUESTED
    issuer: PAI_LAUNCHER
    causer: USER_STOP
    type: USER_STOP
    stage: UNKNOWN
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A user stopped the job.
    solution: Submit it again if it should finish.

  - code: -7352
    phrase: APP_AM_DIAGNOSTICS_LOST
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application's diagnostics were removed before they were read.
    solution: >-
      Wait for the retry. If it keeps happening, ask the cluster's administrator to check how long YARN keeps them.

  - code: -7353
    phrase: APP_AM_DIAGNOSTICS_DESERIALIZATION_FAILED
    issuer: PAI_LAUNCHER
    causer: PAI_YARN
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The application's diagnostics could not be parsed.
    solution: Wait for the retry. If it keeps happening, ask the cluster's administrator to check the launcher's log.

  - code: -7400
    phrase: TASK_STOPPED_ON_APP_COMPLETION
    issuer: PAI_LAUNCHER
    causer: USER_STOP
    type: USER_STOP
    stage: UNKNOWN
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The task was stopped when its application ended.
    solution: Look at why the application ended.

  - code: -8000
    phrase: CONTAINER_UNKNOWN_YARN_EXIT_STATUS
    issuer: PAI_YARN
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: UNKNOWN
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: YARN gave a negative code that the table does not define.
    solution: Look the code up in YARN's manual.
