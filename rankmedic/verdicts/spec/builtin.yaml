# The built-in exit spec. The first entry that matches wins, so the order is part of the meaning:
# what the scheduler says, then lack of a resource, then a service's own answer, then the network,
# then the errors that those are often wrapped in, then bugs, and last the bare signal.
# Under `exception`, a name such as curl_28 is a program's exit status, child_127 that of any program, and sqlstate_40 a
# class of SQLSTATE. After a change, `make docs` rewrites docs/exit-kinds.md.
version: 1
issuers: [PIPELINE, STORAGE, SERVICE, NETWORK, OS, GPU, SCHEDULER, SUPERVISOR]
causers: [CODE, CONFIGURATION, DATA, ENVIRONMENT, PERSON, STORAGE, SERVICE, NETWORK, NODE, SCHEDULER]
entries:

  # --- How the scheduler or the supervisor ended the attempt

  - code: 301
    phrase: OUT_OF_MEMORY_KILL
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: The kernel or the scheduler killed the rank for using more memory than it may.
    repro: Fill a 4 GB list in a job that asked for 1 GB.
    solution: >-
      {more_memory} Or hold less data at once.
    pattern:
      - scheduler_state: OUT_OF_MEMORY
      - log:
          - '^.{0,80}(?:slurmstepd|srun|error:).*(?:oom[-_ ]kill|(?i:exceeded (?:job |step )?memory limit)|Out Of Memory)'
          - '^.{0,80}Out of memory: Kill(?:ed)? process|Memory cgroup out of memory|\bOOMKilled\b|oom-kill:constraint'
          - '^\W*(?:Error from \S+ )?Job has gone over (?:cgroup )?memory limit|^\W*(?i:memory usage exceeded request_memory)'
          - '^TERM_MEMLIMIT|PBS: job killed: v?mem|^\W*Code 34 Subcode'
      - message:
          - '(?i)killed due to (?:the node running low on memory|memory pressure)'
          - 'killed by signal: Killed|out of shared memory|insufficient shared memory|No space left on device \(28\).*shm'
          - 'unable to (?:write to|mmap .* from) file </torch_|Error while (?:creating|attaching to) shared memory segment'
      - exception: ray.exceptions.OutOfMemoryError

  - code: 302
    phrase: TIME_LIMIT
    issuer: SCHEDULER
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: time
    reason: The rank was still running when its time limit ran out.
    repro: Sleep for five minutes in a Slurm job with `time="1"`.
    solution: >-
      {more_time} {shorter_ranks}
    pattern:
      - scheduler_state: [TIMEOUT, DEADLINE]
      - signal: SIGXCPU
      - log:
          - '\*\*\* (?:JOB|STEP) .* DUE TO TIME LIMIT'
          - '^TERM_RUNLIMIT|PBS: job killed: walltime|CPU time limit exceeded'
          - '(?i)^.{0,80}job exceeded allowed (?:job|execute) duration|^\W*Code 4[67] Subcode'

  - code: 303
    phrase: PREEMPTED
    issuer: SCHEDULER
    causer: SCHEDULER
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The scheduler took the node back for other work.
    repro: Run `scontrol requeue` on a running job, or `condor_vacate_job`.
    solution: >-
      Nothing, if it is rare. If it is not, use a partition or instance type that is not preempted, or shorter ranks.
    pattern:
      - scheduler_state: [PREEMPTED, REQUEUED, EVICTED]
      - log:
          - '\*\*\* (?:JOB|STEP) .* DUE TO (?:PREEMPTION|JOB REQUEUE)'
          - '^004 \(.*Job was evicted|is being evicted from|^TERM_PREEMPT'
          - '\(SIG\w+\)\. Requeueing and exiting'
      - {exception: [ActorDiedError, RayActorError, ActorUnavailableError], message: '(?i)node was preempted|idle termination'}

  - code: 304
    phrase: NODE_LOST
    issuer: SCHEDULER
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The machine that ran the rank went down or lost touch with the scheduler.
    repro: Run `scontrol update nodename=NODE state=down reason=test` while a rank runs there.
    solution: Nothing, if the retry works. Report a node that is lost again and again to whoever runs the cluster.
    pattern:
      - scheduler_state: [NODE_FAIL, BOOT_FAIL, NODE_GONE]
      - log:
          - '\*\*\* (?:JOB|STEP) .* DUE TO NODE FAILURE|^srun: error: Node failure on'
          - '^02[24] \(.*Job (?:reconnection failed|disconnected)|^007 \(.*Shadow exception'
          - 'The node with node id.* has been marked dead'
      - exception: [NodeDiedError, LocalRayletDiedError, OwnerDiedError, ObjectLostError, ObjectFetchTimedOutError]
      - exception: [ObjectReconstructionFailedError, ActorUnavailableError]
      - {exception: [ActorDiedError, RayActorError], message: '(?i)its node has died|node (?:was )?terminated|node is dead'}

  - code: 305
    phrase: STOPPED_BY_USER
    issuer: SCHEDULER
    causer: PERSON
    type: USER_STOP
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Someone cancelled the rank.
    repro: Run `scancel` on a running job.
    solution: If the rank should finish, run the pipeline again.
    pattern:
      - scheduler_state: CANCELLED
      - log:
          - '\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+(?: DUE to SIGNAL \w+)? \*\*\*'
          - '^009 \(.*Job was aborted|via condor_(?:rm|hold) \(by user|^TERM_OWNER'
      - exception: TaskCancelledError
      - {exception: [ActorDiedError, RayActorError], message: 'killed by `ray.kill`'}

  - code: 312
    phrase: POD_DELETED
    issuer: SCHEDULER
    causer: SCHEDULER
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A person or a controller deleted the rank's pod, and Kubernetes gave no reason.
    repro: Run `kubectl delete pod` on a running pod.
    solution: If it keeps happening, the cluster's audit log shows who deletes the pods. To stop a run, stop its supervisor.
    pattern:
      - scheduler_state: POD_DELETED

  - code: 435
    phrase: RESULT_UNKNOWN
    issuer: SCHEDULER
    causer: SCHEDULER
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The task has ended, and Slurm's accounting does not say how. It may have succeeded, so it was not retried.
    repro: Stop slurmdbd, and leave an array script without a supervisor until `squeue` has forgotten its tasks.
    solution: >-
      Look at the task's log and output. The same command runs it again, and `--drop-input ID` completes the night
      without doing so.
    pattern:
      - scheduler_state: END_UNKNOWN

  - code: 434
    phrase: FILE_NOT_COPIED
    issuer: SUPERVISOR
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The rank needs a file that is on the machine which started the run, and that its pod does not have.
    repro: In a pod, open a local file whose name the code computes.
    solution: >-
      Copy it with `--include PATH`, and open it by a relative path. If it is large, put it into the image, on a volume
      or at a URL.
    pattern:
      - scheduler_state: NOT_COPIED

  - code: 306
    phrase: STALLED
    issuer: SUPERVISOR
    causer: UNKNOWN
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: >-
      The rank made no progress for the whole stall timeout. A step was stuck on one document, or the rank logged
      nothing and used almost no CPU.
    repro: Call `time.sleep(60)` in a step, with `--stall-timeout 5`.
    solution: >-
      The excerpt shows where it waited: give that call a timeout. If the wait is intended, raise `--stall-timeout`.
    pattern:
      - scheduler_state: STALLED

  - code: 307
    phrase: KILLED_AT_SAME_POINT
    issuer: SUPERVISOR
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: >-
      The rank was killed twice at the same place in its input. That is most often the kernel ending a process that
      took too much memory.
    repro: Send the rank SIGKILL whenever it meets one particular document.
    solution: >-
      Look for very large input at that place, and leave it out or give the rank more memory. `dmesg` shows
      whether the kernel killed it.
    pattern:
      - scheduler_state: KILLED_AT_SAME_POINT

  - code: 308
    phrase: SUBMISSION_REJECTED
    issuer: SCHEDULER
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: SUBMITTING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The scheduler refused the job, or could not start it as it is set up.
    repro: Name a partition that does not exist.
    solution: Correct what the excerpt names, such as the job's partition, account, image, Secret or resources.
    pattern:
      - scheduler_state: REJECTED
      - log: '^sbatch: error: .*(?i:invalid|not available|can not be satisfied|unrecognized)'
      - exception: [TaskUnschedulableError, ActorUnschedulableError]

  - code: 309
    phrase: LAUNCH_FAILED
    issuer: SCHEDULER
    causer: NODE
    type: PLATFORM_FAILURE
    stage: LAUNCHING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The scheduler could not start the job on its node, or lost it.
    repro: Stop `slurmctld` while `srun` starts a step.
    solution: Nothing, if the retry works. Otherwise ask whoever runs the cluster about the node and the controller.
    pattern:
      - scheduler_state: LOST
      - log:
          - '^(?:srun|sbatch): (?:error|fatal): .*(?:Socket timed out|Unable to contact slurm controller|Task launch for .* failed)'
          - '^srun: error: (?:Unable to (?:create step|confirm allocation)|Application launch failed)'

  - code: 310
    phrase: FILE_TRANSFER_HELD
    issuer: SCHEDULER
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: LAUNCHING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: HTCondor held the job because a file that it should transfer is missing or unreadable.
    repro: Name a missing file in `transfer_input_files`.
    solution: Correct the path in the submit file, then release the job.
    pattern:
      - log: '(?i)(?:Transfer (?:in|out)put files failure|reading from file|Failed to execute).*(?:No such file|Permission denied)'

  # --- Lack of a resource

  # It leaves CUDA broken, so whatever is raised next, often a failed allocation, is only its echo.
  - code: 319
    phrase: KERNEL_ASSERTION
    issuer: GPU
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: An assertion failed inside a GPU kernel, most often for an index out of range.
    repro: Give an embedding on the GPU a token id beyond its size.
    solution: Run the same input on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, to see the line at fault.
    pattern:
      - log: 'block: \[[\d,]+\], thread: \[[\d,]+\] Assertion .* failed'

  - code: 320
    phrase: GPU_OUT_OF_MEMORY
    issuer: GPU
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: gpu_memory
    reason: The GPU has too little free memory for the model and its batch.
    repro: Allocate a tensor larger than the GPU.
    solution: Use a smaller batch or context, fewer ranks on each GPU, or a larger GPU.
    pattern:
      - exception: [torch.OutOfMemoryError, torch.cuda.OutOfMemoryError, cupy.cuda.memory.OutOfMemoryError]
      - exception: [tensorflow.python.framework.errors_impl.ResourceExhaustedError, pycuda._driver.MemoryError]
      - message:
          - '(?i)\b(?:cuda|hip|gpu|mps|xpu|npu|device)\b.{0,40}out of memory|out of (?:gpu|device|cuda) memory|CUDA[ _]OOM'
          - '(?i)CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory|CU(?:BLAS|DNN|SPARSE|FFT)_\w*ALLOC\w*_FAILED'
          - 'OOM when allocating|RESOURCE_EXHAUSTED:.*(?i:memory|allocat)|(?i:cudaMalloc\w* failed|Failed to CUDA (?:host )?c?alloc)'
          - 'No available memory for the cache blocks|(?i:larger than the (?:maximum number of tokens|available) .*KV cache)'
          - 'Free memory on device .* is less than desired|Not enough memory\. Please try to increase --mem-fraction'
          - '(?i)\b(?:cuda|gpu|nccl|cudnn)\w*\b.{0,160}\bout of memory|(?:not enough|insufficient) (?:gpu|device|cuda|video) memory'
          - '(?i)Unable to find a valid cuDNN algorithm|(?:failed|unable) to allocate .{0,60}\b(?:device|gpu)\b|Dst tensor is not initialized'
          - 'BFCArena.*Failed to allocate|Allocation on device|std::bad_alloc: (?:out_of_memory|CUDA)'
          - '(?i)out of memory (?:error )?on (?:gpu|device)|No executable batch size found'
      - log: '(?i)^[\w:\[\] ]{0,40}(?:cuda|gpu)\w*[^\n"'']{0,160}: out of memory|^.{0,100}\bcudaErrorMemoryAllocation'
      - log: '^Out of memory on device'
      - log: '^.{0,100}\b(?:CUDA out of memory\. Tried to allocate|Allocator \(GPU\w*\) ran out of memory trying to allocate \S+ \(rounded)'

  - code: 321
    phrase: OUT_OF_MEMORY
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: The rank asked for more memory than the machine would give.
    repro: Call `bytearray(1 << 50)` in a step.
    solution: >-
      {more_memory} Or work in smaller batches.
    pattern:
      - exception: [MemoryError, _ArrayMemoryError, ArrowMemoryError, OutOfMemoryError, ObjectStoreFullError]
      - errno: ENOMEM
      - message:
          - '(?i)cannot allocate memory(?:$|[^ ]| [^i])|can''t allocate memory|not enough memory|\bout of memory\b|std::bad_alloc'
          - '(?i)(?:unable|failed) to allocate .{0,30}(?:[KMGTP]i?B|bytes|memory)|(?:m|re)alloc of size \d+ failed'
          - '(?i)\bbad allocation|memory allocation (?:error on|fail(?:ed|ure))\b|insufficient (?:virtual )?memory|posix_memalign.*\b12 vs 0'
      - log:
          - '^memory allocation of \d+ bytes failed|^\S+: (?:xrealloc: |fork: )?[Cc]annot allocate'
          - '^[a-z/.]\S*: (?:not enough memory|(?i:out of memory))\W*$|^forrtl: severe \(41\)'
      - exception: [OutOfMemoryException, NoMemoryError, curl_27, rsync_22]
      - message: '(?i)cannot allocate (?:vector|memory block)|memory (?:exhausted|limit reached)|allowed memory size of|allocation of \d+ bytes failed|vector memory'
      - exception: [OutOfMemory, ResourceLimitError, InsufficientMemoryException, SIGOOM]
      - message:
          - '(?i)(?:cache|memory) resources exhausted|memory limit (?:\(\w+\) )?(?:exceeded|of .{1,30} exceeded)|MEMORY_LIMIT_EXCEEDED|exceed(?:s|ed) .{0,30}memory (?:limit|budget|cap)'
          - '(?i)(?:could(?:n''t| not)|can(?:not|''t)|failed to|unable to) (?:allocate|reserve|get|map|grow) .{0,50}\b(?:memory|heap|buffer|bytes|block)\b|heap (?:space|limit|exhausted)'
          - '(?i)memory (?:usage )?limit was|out.of.memory (?:error|exception)|no (?:more )?memory (?:left|available)|\b[mc]alloc(?:\(\w*\))? fail|GC overhead limit|requires more (?:system )?memory|/VMerror'

  - code: 322
    phrase: DISK_QUOTA
    issuer: OS
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: disk
    reason: The user or the bucket has used up its storage quota.
    repro: Write past a quota, or past `ulimit -f`.
    solution: Free space or have the quota raised. Caches (`HF_HOME`) often fill a small home folder.
    pattern:
      - errno: [EDQUOT, EFBIG]
      - signal: SIGXFSZ
      - exception: [XMinioAdminBucketQuotaExceeded, QuotaExceeded]
      - message: '(?i)disk quota exceeded|storage (?:limit|quota) (?:reached|exceeded)|exceeded .{0,30}storage (?:space|limit|quota)'
      - log: '(?i)^.{0,80}(?:File size limit exceeded|disk usage exceeded)'

  - code: 323
    phrase: DISK_FULL
    issuer: OS
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: disk
    reason: A disk that the rank writes to is full.
    repro: Write to `/dev/full`.
    solution: Free space there, or move the output, `TMPDIR` or `HF_HOME` to a larger disk.
    pattern:
      - errno: ENOSPC
      - scheduler_state: OUT_OF_DISK
      - http_status: 507
      - exception: [OutOfDiskError, XMinioStorageFull]
      - message: '(?i)no space left on device|not enough (?:free )?disk space|database or disk is full|No usable temporary directory'
      - log: '(?i)^.{0,200}(?:: No space left on device$|low on resource: ephemeral-storage)'
      - message: '(?i)not enough space on the disk|\bStorageFull\b'
      - exception: [DiskFull, NoSpaceLeftError]
      - message: '(?i)\bdisk (?:is )?full\b|(?:out of|insufficient|ran out of|not enough) (?:free )?(?:disk |storage |temporary )space|file ?system (?:is )?full|NOT_ENOUGH_SPACE|max_temp_directory_size|flood.stage watermark'
      - log: '(?i)^.{0,160}write error \(disk full'

  - code: 324
    phrase: TOO_MANY_OPEN_FILES
    issuer: OS
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: file_handles
    reason: The rank, or all processes of the machine together, opened more files than allowed.
    repro: Open 100 files under `ulimit -n 64`.
    solution: >-
      Raise `ulimit -n` (errno 24) or `fs.file-max` (errno 23), run fewer ranks on a machine, or write fewer output
      files at once.
    pattern:
      - errno: [EMFILE, ENFILE]
      - message: '(?i)too many open files|received 0 items of ancdata'

  - code: 325
    phrase: TOO_MANY_THREADS
    issuer: OS
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: The machine would start no more threads or processes, for lack of memory or by a limit on their number.
    repro: Start threads without end under `ulimit -u 50`.
    solution: Set `OMP_NUM_THREADS=1` and `RAYON_NUM_THREADS=1`, run fewer {workers}, or raise `ulimit -u`.
    pattern:
      - message: 'can''t start new thread|pthread_create failed|Thread creation failed|ThreadPoolBuildError.*(?:WouldBlock|code: 11)'

  # --- Permanent faults that look like passing ones

  - code: 340
    phrase: INPUT_VANISHED
    issuer: SUPERVISOR
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A file that was in the input when the stage started is gone.
    repro: Delete an input file after the first rank has started.
    solution: Put the file back{or_drop}. No other file changes rank.
    pattern:
      - exception: PinnedInputVanished

  - code: 347
    phrase: DRAFT_VANISHED
    issuer: SUPERVISOR
    causer: NODE
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A file that the rank had written was removed before the rank could commit it.
    repro: Delete the folder `rankmedic/drafts` of the logging folder while a rank runs.
    solution: Keep jobs that clean up away from the logging folder and `TMPDIR` while ranks run.
    pattern:
      - exception: DraftVanished

  - code: 341
    phrase: BAD_ENDPOINT
    issuer: STORAGE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The endpoint, region or URL is wrong, so no request to it can succeed.
    repro: Set `AWS_DEFAULT_REGION=EU`.
    solution: Correct the region or the endpoint URL. A region is spelt like `eu-west-1`.
    pattern:
      - exception: [PermanentRedirect, AuthorizationHeaderMalformed, IllegalLocationConstraintException, InvalidBucketName]
      - exception: [NoRegionError, InvalidRegionError, InvalidURL, MissingSchema, InvalidSchema, UnsupportedProtocol]
      - {exception: ValueError, message: '^Invalid endpoint|^Protocol not known'}
      - message: 'WRONG_VERSION_NUMBER'
      # An AWS host name whose region part is no region.
      - message: '(?:Could not|Cannot) connect to .*\bs3[.-][\w-]*\.amazonaws\.com'
        none: {message: '\bs3[.-](?:[a-z]{2}(?:-[a-z]+)+-\d+|accelerate|external-1|(?:fips-)?[a-z]{2}-gov-[a-z]+-\d)\.amazonaws'}
      - exception: [MalformedURLException, UriFormatException, URISyntaxException, curl_1, curl_3]
      - message: 'unsupported protocol scheme|ERR_INVALID_URL'

  - code: 342
    phrase: CERTIFICATE_REJECTED
    issuer: NETWORK
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The server's TLS certificate is not trusted on this machine.
    repro: Read from an HTTPS server with a self-signed certificate.
    solution: Point `AWS_CA_BUNDLE` or `SSL_CERT_FILE` at the right CA bundle, or have the certificate renewed.
    pattern:
      - exception: [SSLCertVerificationError, ClientConnectorCertificateError]
      - message: 'CERTIFICATE_VERIFY_FAILED|(?i:certificate verify failed)|curlCode: (?:60|77)\b'
      - exception: [curl_60, curl_77, wget_5]
      - message: 'x509: certificate|PKIX path building failed|SSL certificate problem|(?i:self.signed certificate)|Host key verification failed'

  - code: 343
    phrase: REQUEST_TOO_LARGE
    issuer: SERVICE
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The request is over a fixed limit of the service, and will be every time.
    repro: Upload more than 5 GB to S3 in one request.
    solution: >-
      Send it in smaller pieces: lower the writer's `max_file_size`, or the size of the batch.
    pattern:
      - http_status: [413, 414, 431]
      - exception: [EntityTooLarge, EntityTooSmall, KeyTooLongError, MetadataTooLarge, MaxMessageLengthExceeded]
      - message:
          - '(?i)(?:request|payload|entity|body|message) (?:size )?(?:is )?(?:too large|exceeded)|larger than max'
          - '(?i)Part number must be an integer between|too many files (?:per|in|after)|would contain \d+ files|Maximum individual file size'

  - code: 344
    phrase: WRONG_FILE_METADATA
    issuer: SERVICE
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The Hub, or a proxy before it, says that a file is empty when it is not.
    repro: Download through a mirror that drops `Content-Length`.
    solution: Upgrade `huggingface_hub`, or bypass the mirror or proxy.
    pattern:
      - message: 'Consistency check failed: file should be of size 0 '

  - code: 345
    phrase: HUB_OFFLINE
    issuer: PIPELINE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Offline mode is on, and the file is not in the cache.
    repro: Load an uncached model with `HF_HUB_OFFLINE=1`.
    solution: Download the file into the cache first, or unset `HF_HUB_OFFLINE`.
    pattern:
      - exception: OfflineModeIsEnabled
      - message: 'outgoing traffic has been disabled|\(OfflineModeIsEnabled\)'

  - code: 346
    phrase: QUOTA_EXHAUSTED
    issuer: SERVICE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The account has used up its credit, or its quota for the day or the month.
    repro: Call a paid API with an account that has no credit.
    solution: Add credit or have the quota raised, or wait until it renews. Then run again.
    pattern:
      - any:
          - http_status: 402
          - message:
              - '(?i)insufficient[_ ](?:quota|credits?|balance|funds)|exceeded your (?:current quota|monthly)|credit balance is too low|out of credits'
              - '(?i)billing (?:hard )?limit|spend(?:ing)? limit|(?:daily|monthly) (?:\w+ )?(?:quota|limit) (?:\w+ )*(?:exceeded|exhausted|reached|used up)|dailyLimitExceeded|(?:calls|requests) ?(?:/|per) ?month'
        none: {message: '(?i)per.?(?:minute|second)|retry in \d'}

  # --- A service answered that it is busy or broken

  - code: 360
    phrase: CREDENTIAL_SERVICE_BUSY
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: >-
      The service that hands out credentials did not answer, though the rank had been working or the credentials
      exist.
    repro: Open hundreds of S3 clients at once on one EC2 or ECS machine.
    solution: Create one client for each rank, not for each file, and raise `AWS_METADATA_SERVICE_NUM_ATTEMPTS`.
    pattern:
      - exception: [CredentialRetrievalError, MetadataRetrievalError]
        message: '(?i)\b(?:429|5\d\d)\b|timeout|timed out|could not connect|request limit|connection'
      - exception: [IDPCommunicationError, IDPCommunicationErrorException]
      - {exception: NoCredentialsError, ran_for: 300}

  - code: 361
    phrase: STORAGE_THROTTLED
    issuer: STORAGE
    causer: STORAGE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: The object store asked for fewer requests.
    repro: Read through a proxy that answers 503 SlowDown.
    solution: If it persists, run fewer {workers}, or spread the files over more prefixes. {spread_starts}
    pattern:
      - exception: [SlowDown, SlowDownRead, SlowDownWrite, SLOW_DOWN, Throttling, ThrottlingException, RequestLimitExceeded]
      - exception: [RequestThrottled, THROTTLING, ServerBusy, OperationAborted]
      - message:
          - '(?i)reduce your request rate|\bSlow ?Down\b|rateLimitExceeded|exceeded the rate limit for object'
          - '(?i)(?:Egress|Ingress|Operations per second) is over the account limit'
      - {exception: ClientError, http_status: [429, 503]}
      - {exception: gcsfs.retry.HttpError, http_status: 429}

  - code: 362
    phrase: RATE_LIMITED
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: The Hub or another HTTP service refused the request because too many were made.
    repro: Call a server that answers 429.
    solution: Send a token (`HF_TOKEN`), download models once before the run, or run fewer {workers}.
    pattern:
      - any:
          - http_status: 429
          - exception: [RateLimitError, TooManyRequests, TooManyRequestsException]
          - message: '(?i)too many requests|rate[- ]limit(?:ed| exceeded| reached)|exceeded .{0,40}rate limit|hit the quota of'
          - message: 'maximum (?:queue size|time in concurrency queue) reached'
      - message: 'code = ResourceExhausted|StatusCode\.RESOURCE_EXHAUSTED|\btoomanyrequests\b|(?i:quota exceeded .*per.?(?:minute|second)|rate exceeded|\bthrottled\b)'
      - exception: [ProvisionedThroughputExceededException, ThrottledException, RequestThrottledException, ResourceExhausted]
      - exception: [BandwidthLimitExceeded, EC2ThrottledException, PriorRequestNotComplete, LimitExceededException]

  - code: 368
    phrase: SERVICE_BUSY
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: A service was overloaded or still starting, or had no connection to spare.
    repro: Open more connections to an FTP server than it allows.
    solution: If it persists, run fewer {workers}, or give the service more capacity.
    pattern:
      - http_status: 529
      - exception: [OverloadedError, ftplib.error_temp, BusyLoadingError, PoolError, EmptyPoolError, MaxConnectionsError]
      - exception: [ModelNotReadyException, RejectedExecutionException, TryAgainError, ClusterDownError]
      - any:
          - message:
              - '(?i)overloaded_error|\b(?:is|are|currently|server|service|engine) overloaded\b|^Overloaded|rejected.execution|(?:server|service|backend|system) (?:is )?(?:too )?busy'
              - '(?i)too many (?:concurrent |simultaneous |open |active )?(?:connections|users|sessions|queries)|max(?:imum)? (?:number of )?(?:clients|connections)\b.{0,20}reached|(?:at|over) capacity'
              - '(?i)queue is full|pool (?:is )?exhausted|QueuePool limit|model .{0,80}is (?:currently|still) loading|loading the dataset in memory|under maintenance'
        none: {message: '\b1040\b|FATAL: +too many connections for'}

  - code: 363
    phrase: HUB_COMMIT_CONFLICT
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: Several ranks committed to one Hub repository at the same time.
    repro: Commit from many ranks to one branch.
    solution: If it persists, run fewer {workers}, or write to storage and upload once at the end.
    pattern:
      - message: '(?i)A commit has happened since|Another commit operation is in progress|branch was updated since'
      - {http_status: [409, 412], message: '/commit/'}

  - code: 364
    phrase: CLOCK_SKEW
    issuer: STORAGE
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: >-
      The request's signature was too old when it arrived: it waited in a queue, or the machine's clock is wrong.
    repro: Set the clock 20 minutes back and read from S3.
    solution: If it persists, check time synchronisation (NTP) on that machine.
    pattern:
      - exception: [RequestTimeTooSkewed, REQUEST_TIME_TOO_SKEWED, RequestExpired]
      - message: '(?i)difference between the request time and the (?:current|server''s) time|Signature (?:expired|not yet current)|Token used too early|Invalid JWT: Token must be a short-lived'

  - code: 365
    phrase: CREDENTIALS_EXPIRED
    issuer: STORAGE
    causer: ENVIRONMENT
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Temporary credentials or a signed URL ran out while the rank was working. A new attempt asks for new ones.
    repro: Read with a session token past its end.
    solution: Use a role or profile that refreshes itself. Keys fixed in environment variables never do.
    pattern:
      - exception: [ExpiredToken, ExpiredTokenException, TokenRefreshRequired]
      - message: '(?i)(?:provided|security) token (?:included in the request )?(?:has|is) expired|Request has expired|credentials are still expired'

  - code: 366
    phrase: STORAGE_SERVER_ERROR
    issuer: STORAGE
    causer: STORAGE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The object store failed on its side.
    repro: Write through a proxy that answers 500 InternalError.
    solution: If it persists, look at the provider's status page, and run the pipeline again when it is over.
    pattern:
      - exception: [InternalError, InternalFailure, ServiceUnavailable, BadGateway, GatewayTimeout, XMinioServerNotInitialized]
        message: 'An error occurred|ErrorCode:|(?i:try again)|^5\d\d '
      - exception: [INTERNAL_FAILURE, SERVICE_UNAVAILABLE, OperationTimedOut]
      - {exception: [ClientError, gcsfs.retry.HttpError], http_status: [500, 502, 504]}
      - {exception: gcsfs.retry.HttpError, http_status: [408, 410, 503]}
      - {exception: OSError, errno: EREMOTEIO}
      - message: '(?i)We encountered an internal error|\bBackend ?Error\b|\[Errno 16\] Service (?:is )?Unavailable'

  - code: 367
    phrase: SERVER_ERROR
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The Hub or another HTTP service failed on its side.
    repro: Download from a server that answers 502.
    solution: If it persists, look at the service's status page. Download models once before the run.
    pattern:
      - http_status: [408, 500, 502, 503, 504, 520, 521, 522, 523, 524]
      - exception: [InternalServerError, ServiceUnavailable, ServiceUnavailableError, BadGateway, GatewayTimeout]
      - message: '(?i)Internal Server Error|Bad Gateway|Service (?:Temporarily )?Unavailable|Gateway Time-?out|CAS service error'
      # A part that failed with a 5xx leaves the upload incomplete, and finishing it is then a bad request.
      - all: [{log: '^HTTP Error 5\d\d thrown while requesting PUT'}, {http_status: 400}]

  # --- A service answered no

  - code: 380
    phrase: BAD_CREDENTIALS
    issuer: STORAGE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The rank has no credentials, or the service does not accept them.
    repro: Unset `AWS_ACCESS_KEY_ID`, or change a letter of the secret key.
    solution: Give the machines that run the ranks valid credentials, not only the one that launches them.
    pattern:
      - exception: [NoCredentialsError, PartialCredentialsError, ProfileNotFound, InvalidAccessKeyId, SignatureDoesNotMatch]
      - exception: [InvalidToken, InvalidClientTokenId, DefaultCredentialsError, LocalTokenNotFoundError, AuthenticationError]
      - exception: [UnauthorizedSSOTokenError, SSOTokenLoadError, INVALID_ACCESS_KEY_ID, SIGNATURE_DOES_NOT_MATCH]
      - exception: [AuthenticationFailed, InvalidAuthenticationInfo, NoAuthenticationInformation]
      - message:
          - '(?i)Access Key Id you provided does not exist|signature we calculated does not match|Unable to locate credentials'
          - '(?i)Invalid (?:user token|credentials in Authorization)|invalid_grant|(?:invalid|incorrect) api.?key|WRONGPASS|NOAUTH |Login (?:incorrect|denied)|token.(?:is |was |has been )?revoked'
      - exception: [sqlstate_28, curl_67, wget_6, AuthenticationException, SMTPAuthenticationError, ProbableAuthenticationError]
      - message: '(?i)(?:password )?authentication failed for|access denied for user|Permission denied \((?:publickey|password)|could not read Username'

  - code: 381
    phrase: NO_SUCH_BUCKET_OR_REPO
    issuer: STORAGE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The bucket, or the Hub repository or revision, does not exist or is hidden from these credentials.
    repro: Read from `s3://no-such-bucket`.
    solution: Correct the name. For a private repository, set `HF_TOKEN`.
    pattern:
      - exception: [NoSuchBucket, NO_SUCH_BUCKET, RepositoryNotFoundError, RevisionNotFoundError, DatasetNotFoundError]
      - message: 'The specified (?:bucket|container) does not exist'

  - code: 382
    phrase: ACCESS_DENIED
    issuer: STORAGE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The service accepted the credentials, but they do not allow this request.
    repro: Read a bucket whose policy denies the key.
    solution: >-
      Grant these credentials the access (on S3: list, get and put), accept the gated repository's terms, or restore
      the archived object.
    pattern:
      - exception: [AccessDenied, AccessDeniedException, ACCESS_DENIED, AllAccessDisabled, InvalidObjectState, GatedRepoError]
      - exception: [Forbidden, Unauthorized, PermissionDeniedError, AuthorizationFailure, AuthorizationPermissionMismatch]
      - exception: [InsufficientAccountPermissions, AccountIsDisabled]
      - http_status: [401, 403, 451]
      - {exception: [PermissionError, OSError], message: '^(?:Access Denied|Forbidden)|is not authorized to perform|gated repo'}
      - {exception: PermissionError, message: '\b(?:s3|gs|az|abfss?)://'}
      - {errno: EACCES, message: '\b(?:s3|gs|az|abfss?)://'}
      - message: 'not valid for the object''s (?:storage class|access tier)'

  # --- The network, shared disks and GPUs

  - code: 400
    phrase: DNS_FAILURE
    issuer: NETWORK
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A host name did not resolve.
    repro: Read from a host while the resolver is down.
    solution: If every attempt fails, check the spelling of the host, and that the machine can reach a resolver.
    pattern:
      - exception: [gaierror, NameResolutionError, ClientConnectorDNSError]
      - message: '(?i)failure in name resolution|Name or service not known|nodename nor servname|getaddrinfo failed|could(?:n''t| not) resolve host'
      - exception: [UnknownHostException, UnresolvedAddressException, curl_5, curl_6]
      - message: '(?i)\bEAI_AGAIN\b|getaddrinfo ENOTFOUND|no such host|unable to resolve host|failed to lookup address|server misbehaving|could not translate host name'

  - code: 401
    phrase: TRUNCATED_DOWNLOAD
    issuer: NETWORK
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A transfer ended early or arrived damaged.
    repro: Close the connection halfway through a response.
    solution: >-
      If one file fails every time, remove it from the local cache, and look for a proxy that cuts long transfers.
    pattern:
      - exception: [IncompleteRead, IncompleteReadError, ChunkedEncodingError, ClientPayloadError, ContentLengthError]
      - exception: [ContentTooShortError, ResponseStreamingError, IncompleteBody, BadDigest, XAmzContentSHA256Mismatch]
      - exception: [ChecksumError, FlexibleChecksumError, DataCorruption, ResponseParserError]
      - message:
          - 'Consistency check failed: file should be of size|IncompleteRead\(|(?i:Response payload is not completed)'
          - 'without sending complete message body|(?i:error decoding response body)|Response ended prematurely'
      - exception: [curl_18, curl_92, ConnectionClosedException, TruncatedChunkException, HttpIOException]
      - message:
          - '(?i)transfer closed with|partial file|content.length\b.{0,40}\b(?:received|mismatch)|(?:not match|mismatch\w*) .{0,20}content.length'
          - '(?i)premature (?:close|end of (?:content|chunk|response|http))|early EOF|unexpected disconnect|connection closed at byte|ERR_STREAM_PREMATURE'
      - any: [{message: '\bunexpected EOF$|\bUnexpectedEof\b|\bIncompleteMessage\b'}]
        none: {message: '(?i)\b(?:tar|gzip|zip|zlib|flate|zstd|json|csv|archive)\b'}

  - code: 402
    phrase: PORT_IN_USE
    issuer: OS
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Two processes on one machine wanted the same port.
    repro: Bind one port twice.
    solution: If it persists, give each rank its own port, or bind port 0.
    pattern:
      - errno: EADDRINUSE
      - message: '(?i)EADDRINUSE|address already in use'

  - code: 403
    phrase: CUDA_PROGRAM_ERROR
    issuer: GPU
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A GPU kernel read or wrote out of bounds, or failed one of its own checks.
    repro: Look up a token id past the end of an embedding.
    solution: Run once with `CUDA_LAUNCH_BLOCKING=1` to find the call. Check token ids, labels and sequence lengths.
    pattern:
      - message:
          - '(?i)device-side assert(?:ion)? triggered|cudaErrorAssert|CUDA_ERROR_ASSERT|illegal memory access|CUDA_ERROR_ILLEGAL_ADDRESS|cudaErrorIllegalAddress|misaligned address'
          - '(?i)CUDA (?:runtime )?error(?: \(\d+\) )?: (?:invalid (?:configuration )?argument|an illegal instruction)|ncclInvalid(?:Usage|Argument)'
          - 'Cannot re-initialize CUDA in forked|Duplicate GPU detected|CU(?:BLAS|DNN)_STATUS_(?:BAD_PARAM|INVALID_VALUE|NOT_SUPPORTED)'
          - 'too many resources requested for launch|Detected mismatch between collectives'
      - log: '^\w+: an illegal memory access was encountered'

  - code: 404
    phrase: GPU_SETUP
    issuer: GPU
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The GPU, its driver and the installed libraries do not fit together, or the job has no GPU.
    repro: Call `.cuda()` in a job that asked for no GPU.
    solution: Install a build of the library that suits the driver and the GPU. {ask_for_gpu}
    pattern:
      - message:
          - '(?i)no kernel image is available|driver (?:version is insufficient|on your system is too old)|Found no NVIDIA driver'
          - '(?i)invalid device ordinal|No CUDA GPUs are available|no CUDA-capable device|unsupported toolchain|only supports? Ampere'
          - '(?i)invalid device function|Unsupported gpu architecture|not compiled with (?:GPU|CUDA)|deserialize object on (?:a )?CUDA device|CUDA_HOME .*not set'
          - '(?i)libdevice not found|DNN library is not found|cuDNN version (?:incompatibility|mismatch)|detected CUDA version .* mismatches'

  - code: 405
    phrase: GPU_FAULT
    issuer: GPU
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The GPU or its driver failed.
    repro: Reset a GPU while a rank uses it.
    solution: Look for Xid lines in `dmesg` on that node, and drain it if they come back.
    pattern:
      - message:
          - '(?i)uncorrectable (?:ECC|NVLink) error|ECC_UNCORRECTABLE|fallen off the bus|GPU is lost|unspecified launch failure'
          - '(?i)busy or unavailable|CUDA (?:error: )?unknown error|system not yet initialized|CUDA driver initialization failed'
          - 'Failed to initialize NVML|launch timed out and was terminated'

  - code: 406
    phrase: NCCL_FAULT
    issuer: GPU
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The processes of a multi-GPU job lost touch with one another.
    repro: Kill one process of a running all-reduce.
    solution: >-
      Read the other processes' logs for an earlier error. If there is none, set `NCCL_DEBUG=INFO` and check the links
      between nodes.
    pattern:
      - exception: [DistNetworkError, DistStoreError, RendezvousConnectionError, RendezvousTimeoutError]
      - message:
          - 'nccl(?:Remote|System|Internal|UnhandledCuda)Error|NCCL (?:error|communicator was aborted)'
          - 'Watchdog caught collective operation timeout|NCCL operations have failed or timed out|gloo.*(?:Connection|Timed out)'
      - log: '^An MPI communication peer process has unexpectedly disconnected|^ORTE has lost communication with a remote'

  - code: 407
    phrase: SHARED_DISK_FAULT
    issuer: OS
    causer: STORAGE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A network file system (NFS, Lustre or a FUSE mount) failed for a moment.
    repro: Replace a file on an NFS server while a client reads it.
    solution: If it persists, check the mount on that node. Keep caches and locks on a local disk.
    pattern:
      - errno: [ESTALE, ESHUTDOWN, ENOTCONN, ENOLCK, ECOMM]
      - {errno: EIO, message: 'Input/output error'}
      - {errno: EBUSY, message: '\.nfs[0-9a-f]+'}
      - message: '(?i)stale (?:NFS )?file handle|transport endpoint (?:is not connected|shutdown)|Remote I/O error'
      - log: '^\S+: (?:line \d+|.*bad interpreter).*: (?:Input/output error|Stale file handle)(?:\n(?:srun|rankmedic): .*)*\z'

  - code: 408
    phrase: NETWORK_TIMEOUT
    issuer: NETWORK
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A server did not answer in time.
    repro: Read from a server that accepts the connection and says nothing.
    solution: >-
      If it persists, run fewer {workers}, raise the client's timeout, and check that the machine can reach the host.
    pattern:
      - errno: ETIMEDOUT
      - exception: [ConnectTimeout, ConnectTimeoutError, ConnectionTimeoutError, ReadTimeout, ReadTimeoutError, WriteTimeout]
      - exception: [PoolTimeout, FSTimeoutError, ServerTimeoutError, SocketTimeoutError, AioReadTimeoutError, RequestTimeout]
      - exception: [REQUEST_TIMEOUT, APITimeoutError, DeadlineExceeded, socket.timeout, TimeoutError]
      - message: '(?i)(?:read|connect(?:ion)?|operation|request|handshake|socket) time(?:d )?out\b|Timeout was reached|DEADLINE_EXCEEDED'
      - exception: [SocketTimeoutException, HttpTimeoutException, HttpConnectTimeoutException, ConnectTimeoutException, curl_28]
      - exception: [TimeoutException, rsync_30, rsync_35, Net.ReadTimeout]
      - message: '(?i)i/o timeout|deadline exceeded|\bTimedOut\b|timed out (?:after|while|waiting)|time ?out (?:of .{1,20} (?:was reached|exceeded|elapsing)|expired|exceeded|awaiting)|UND_ERR_\w+_TIMEOUT|Net::\w+Timeout'

  - code: 409
    phrase: CONNECTION_FAILED
    issuer: NETWORK
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A connection was reset, refused or dropped.
    repro: Read through a proxy that resets the connection.
    solution: If every attempt fails, check that the host is up and that the machine can reach it.
    pattern:
      - errno: [ECONNRESET, ECONNREFUSED, ECONNABORTED, ENETDOWN, ENETUNREACH, EHOSTUNREACH, EADDRNOTAVAIL]
      - exception: [ConnectionError, ConnectionResetError, ConnectionRefusedError, ConnectionAbortedError, ConnectError]
      - exception: [ConnectionClosedError, EndpointConnectionError, ProxyConnectionError, NewConnectionError, ProxyError]
      - exception: [RemoteDisconnected, ServerDisconnectedError, ClientConnectionError, ClientConnectorError, ClientOSError]
      - exception: [ClientConnectionResetError, ProtocolError, RemoteProtocolError, httpx.ReadError, httpx.WriteError]
      - exception: [httpcore.ReadError, httpcore.WriteError, httpx2.ReadError, httpx2.WriteError, APIConnectionError]
      - exception: [SSLEOFError, SSLZeroReturnError, TransportError, NETWORK_CONNECTION, ServiceResponseError]
      - exception: tensorflow.python.framework.errors_impl.UnavailableError
      - message:
          - '(?i)connection (?:was )?(?:reset|refused|aborted|closed|broken|lost)|server disconnected|network is unreachable'
          - '(?i)no route to host|error sending request|curlCode: \d+|StatusCode\.UNAVAILABLE|remote end closed connection'
          - '(?i)EOF occurred in violation of protocol|UNEXPECTED_EOF_WHILE_READING|bad.record.mac|Max retries exceeded with url'
      - exception: [ConnectException, SocketException, NoRouteToHostException, NoHttpResponseException, sqlstate_08]
      - exception: [curl_7, curl_16, curl_35, curl_52, curl_55, curl_56, wget_4, rsync_10, rsync_12, ssh_255, psql_2]
      - message:
          - '(?i)(?:could(?:n''t| not)|failed to|unable to|can''t) connect to|empty reply from server|socket hang up|other side closed'
          - '(?i)connection (?:unexpectedly closed|terminated|has been closed)|closed the connection|server has gone away|lost connection'
          - '(?i)remote end hung up|forcibly closed|code = Unavailable|\bConnection(?:Reset|Refused|Aborted)\b|GOAWAY|(?:Get|Post|Put) "http\S+": EOF'
          - '(?i)write tcp .*broken pipe|client_loop: send disconnect|received no bytes|\bUND_ERR_SOCKET\b'
      - {exception: TypeError, message: '^(?:fetch failed|terminated)$'}
      - exception: [NoBrokersAvailable, KafkaTimeoutError, AMQPConnectionError, StreamLostError, AutoReconnect, NoHostAvailable]
      - exception: [SMTPServerDisconnected, NoValidConnectionsError, ServiceRequestError, NoServersError, BadStatusLine]
      - message: '(?i)Error reading SSH protocol banner|all brokers? (?:connections )?are down|broker transport failure|no healthy upstream|connection is closed'

  - code: 410
    phrase: UPLOAD_FAILED
    issuer: STORAGE
    causer: STORAGE
    type: PLATFORM_FAILURE
    stage: COMPLETING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: An output file could not be finished, so the rank is not complete.
    repro: Abort a multipart upload while the rank writes it.
    solution: >-
      If it persists, check that nothing aborts the bucket's multipart uploads, and that no two ranks write one file.
    pattern:
      - exception: [NoSuchUpload, InvalidPart]
      - exception: OutputNotWritten
        none: {errno: [EACCES, EROFS, EPERM]}

  - code: 411
    phrase: INPUT_CHANGED
    issuer: STORAGE
    causer: DATA
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A file was replaced while the rank was reading it.
    repro: Overwrite an S3 object between two reads of it.
    solution: Do not write to the input while the pipeline runs.
    pattern:
      - exception: [FileExpired]

  - code: 412
    phrase: HUB_UNREACHABLE
    issuer: NETWORK
    causer: NETWORK
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A file is not in the cache, and the log does not say why the Hub did not give it.
    repro: Load an uncached model with the network down.
    solution: If it persists, check that the machine can reach the Hub, or download the file before the run.
    pattern:
      - any: [{exception: LocalEntryNotFoundError}, {message: 'We couldn''t connect to '}]
        none: {http_status: [400, 404]}

  - code: 414
    phrase: DATABASE_BUSY
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_CONFLICT
    reaction: ALWAYS_BACKOFF_RETRY
    reason: A database was starting, full of connections, or in conflict with another transaction.
    repro: Update two rows in opposite orders from two sessions.
    solution: If it persists, run fewer {workers}, or keep transactions shorter.
    pattern:
      - exception: [sqlstate_40, sqlstate_53, sqlstate_55, sqlstate_57, DeadlockDetected, SerializationFailure]
      - message: '(?i)deadlock (?:detected|found)|could not serialize access|too many (?:clients|connections)|connection slots are reserved|database system is (?:starting|shutting|in recovery)|lock wait timeout|could not (?:obtain|set) lock|SQLITE_BUSY'
      - exception: [LockNotAvailable, AdminShutdown, CannotConnectNow, CannotConnectNowError, NotPrimaryError, TransactionConflictException]
      - message: '(?i)database (?:table )?is locked|due to (?:lock timeout|administrator command|conflict with recovery)|write.?conflict|transaction conflict|try restarting transaction'

  - code: 417
    phrase: LOCK_BUSY
    issuer: OS
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Another process held a lock that the rank needs, or changed the same table or record first.
    repro: Take one file lock from two ranks, with a timeout.
    solution: If it persists, look for a lock that a dead process left, or give each rank a file of its own.
    pattern:
      - exception: [filelock._error.Timeout, LockException, AlreadyLocked, LockTimeout, LockError, LockNotOwnedError]
      - exception: [CommitFailedError, CommitFailedException, ConcurrentModificationException, ConcurrentAppendException]
        message: '(?i)commit|concurrent|transaction'
      - message:
          - '(?i)(?:could(?:n''t| not)|can(?:not|''t)|failed to|unable to|timed? ?out (?:while )?(?:waiting|trying) (?:for|to)) (?:\w+ ){0,3}lock\b|lock\b.{0,80} could not be acquired'
          - '(?i)(?:locked|held|in use) by (?:another|process)|is already locked|\.lock''?: File exists|Text file busy|version.conflict'

  - code: 415
    phrase: BAD_RESPONSE
    issuer: SERVICE
    causer: SERVICE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: A service answered with something other than the JSON that was expected, most often the error page of a gateway.
    repro: Call `.json()` on the answer of a server that sends a 502 page.
    solution: If it persists, check the URL, and have the code check the status before it parses.
    pattern:
      - exception: [ResponseNotJson, requests.exceptions.JSONDecodeError, ContentTypeError]
      - message: 'Unexpected token ''?<''?.* JSON|invalid character ''<'' looking for beginning|Unexpected character \(''<'''

  - code: 416
    phrase: TEMPORARY_FAILURE
    issuer: PIPELINE
    causer: UNKNOWN
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The program itself says that the failure is temporary, or `timeout` ended it.
    repro: Exit with status 75, which is EX_TEMPFAIL.
    solution: If it persists, read the excerpt for what the program was waiting for.
    pattern:
      - exit_code: [75, 124]
      - exception: [child_75, child_124, TransientError]
      - message: '(?i)\b(?:(?:try|retry) again|come back) (?:later|in \d)|(?:service|server|is) temporarily unavailable'

  # --- The environment, the input and the configuration

  - code: 420
    phrase: MISSING_MODULE
    issuer: PIPELINE
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A Python package, library or program is not installed where the rank runs.
    repro: Import a package that is not installed.
    solution: Install it in the environment that the ranks use, which may differ from the one that launches them.
    pattern:
      - exception: [ModuleNotFoundError, PackageNotFoundError]
      - {exception: ImportError, message: '(?i)install|No module named'}
      - message: 'cannot open shared object file|there is no package called|Ninja is required|Error building extension'
      - exit_code: 127
      - log: '^\S*python[\d.]*: No module named |execve\(\): .*No such file'
      - exception: [ClassNotFoundException, NoClassDefFoundError, UnsatisfiedLinkError, DllNotFoundException, child_127]
      - message: 'Cannot find (?:module|package) |Can''t locate \S+ in @INC|Could not find or load main class|Unable to access jarfile|cannot load such file|executable file not found|Could not load file or assembly|Package \S+ not found in current path'

  - code: 421
    phrase: VERSION_CONFLICT
    issuer: PIPELINE
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Installed packages do not work with one another.
    repro: Use a package built for NumPy 1 with NumPy 2.
    solution: Compare the installed versions with the last night that worked, and pin them.
    pattern:
      - exception: [ImportError, RuntimeEnvSetupError]
      - {exception: AttributeError, message: '^(?:partially initialized )?module ''[\w.]+'' has no attribute'}
      - message:
          - 'undefined symbol|binary incompatibility|Unable to avoid copy while creating an array|GLIBC(?:XX)?_[\d.]+. not found'
          - 'compiled (?:using|against) (?:NumPy|API)|Numpy is not available|operator \S+ does not exist|unsupported pickle protocol'
      - log: 'rankmedic: version mismatch: '
      - exception: [UnsupportedClassVersionError, NoSuchMethodError, NoSuchFieldError, MissingMethodException]

  - code: 422
    phrase: MISSING_ASSET
    issuer: PIPELINE
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A model, tokenizer or word list is not where the step looks for it.
    repro: Use an NLTK tokenizer without downloading `punkt_tab`.
    solution: Download it before the run, to a place that every node can read.
    pattern:
      - {exception: LookupError, message: 'Resource .* not found'}
      - exception: [EntryNotFoundError, RemoteEntryNotFoundError]
      - message:
          - '\[E050\]|cannot be opened for loading|is not a (?:local folder and is not a )?valid model identifier'
          - 'does not appear to have a file named|Can''t load (?:the )?(?:tokenizer|config|model)|no file named \S+ found'
          - 'SavedModel file does not exist'

  - code: 423
    phrase: MISSING_INPUT
    issuer: PIPELINE
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A file or folder that the rank needs is not there.
    repro: Point a reader at an empty folder.
    solution: Correct the path or the glob, and check that the stage that makes these files has finished.
    pattern:
      - exception: [FileNotFoundError, NoSuchKey, NO_SUCH_KEY, NotADirectoryError, IsADirectoryError, EmptyDatasetError]
      - exception: [DataFilesNotFoundError, NotFound, NotFoundError, BlobNotFound, PathNotFound]
      - errno: ENOENT
      - http_status: [404, 410]
      - message: '^No files found on |^Found 0 (?:files|images) in|^Dataset not found|^Parent directory .* does not exist'
      - {exception: AssertionError, message: '^Need to run with n_tasks = n_files'}
      - exception: [FileNotFoundException, NoSuchFileException, DirectoryNotFoundException, NoSuchKeyException, curl_37, curl_78]
      - message: '(?i)repository \S+ not found|(?:file|path|directory|input)\b.{0,120} does not exist|(?:cannot|can''t) (?:find or )?open (?:input )?file\b'

  - code: 424
    phrase: PERMISSION_DENIED
    issuer: OS
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The rank may not read or write a path.
    repro: Write to a read-only folder.
    solution: Give the user or the credentials that run the ranks access to the path that the excerpt names.
    pattern:
      - exception: PermissionError
      - errno: [EACCES, EROFS, EPERM]
      - exception: UnauthorizedAccessException

  - code: 425
    phrase: CORRUPT_INPUT
    issuer: PIPELINE
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: An input file is cut short, damaged, or not in the format that its reader expects.
    repro: Cut the last bytes off a `.jsonl.gz` file.
    solution: Replace the file and run again{or_drop}.
    pattern:
      - exception: [BadGzipFile, BadZipFile, zlib.error, ZstdError, LZMAError, tarfile.ReadError, UnicodeDecodeError]
        none: {message: 'Frame requires too much memory'}
      - exception: [JSONDecodeError, ArchiveLoadFailed, ParserError, EmptyDataError, UnpicklingError, _csv.Error, ParseError]
        none: {message: 'field larger than field limit'}
      - exception: [SafetensorError, UnidentifiedImageError, IsalError, XMLSyntaxError, DataLossError]
      - exception: google.protobuf.message.DecodeError
      - {exception: struct.error, message: 'requires a buffer|not a multiple|multiple of'}
      - message:
          - 'Compressed file ended before|Ran out of input|Invalid data stream|unexpected end of data|image file is truncated'
          - 'Parquet (?:magic bytes not found|file size is)|Couldn''t deserialize thrift|Corrupt snappy|(?:JSON|CSV) parse error'
          - '(?i:ZSTD decompression failed|Not an Arrow file)|PytorchStreamReader failed|has wrong file format'
          - 'truncated file: eof =|file signature not found|more bytes\. The file might be corrupted'
      - exception: [ZipException, DataFormatException, InvalidDataException, MalformedInputException, JsonParseException, SAXParseException]
      - exception: [JsonReaderException, JsonSyntaxException, JsonException]
      - message:
          - '(?i)not in \w+ format|(?:not|n''t) (?:look like|appear to be) an? [\w ]{1,20}(?:archive|file)\b|is not an? (?:valid )?\w+ (?:file|archive)\b|not a database'
          - '(?i)file format not recognized|(?:unsupported|unknown|unrecognized) (?:file |archive |image )?format|invalid (?:compressed data|header|magic)|bad magic'
          - '(?i)\bcrc (?:error|check failed|mismatch)|bad CRC|\b(?:is|are|be) (?:corrupt(?:ed)?|malformed|damaged|truncated)\b|\bcorrupt(?:ed)? (?:data|file|input|block)'
          - '(?i)unexpected (?:end of (?:file|input|archive|JSON|zlib)|EOF in archive)|ends unexpectedly|premature end\b|central.directory signature'
          - '(?i)^(?:jq: )?parse error: |invalid character .* looking for|is not valid JSON|illegal (?:input|byte) sequence|invalid (?:byte sequence|UTF-?8)'
          - 'Invalid data found when processing input|moov atom not found|Couldn''t (?:find trailer|read xref)|May not be a PDF|wrong number of fields'
          - '(?i)(?:not recogni[sz]ed as|format not recogni[sz]ed|no decode delegate|improper image header)|\bmalformed (?:\w+ ){1,2}(?:at|in|on) |\btruncated (?:file|input|gzip|\w+ (?:file|archive|header))'
          - '(?i)EOF marker (?:not found|is absent)|Error in (?:pixRead|findFileFormat)|parser error : |not well.formed|(?:data integrity|decoding) error|database disk image'
      - exception: [PdfReadError, PdfStreamError, PDFSyntaxError, FileDataError, InvalidFileException, ExpatError, wave.Error]

  # The supervisor puts this in place of CORRUPT_INPUT where it knows that the file is no pinned input.
  - code: 433
    phrase: DAMAGED_FILE
    issuer: PIPELINE
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: RUNNING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: A file that is not part of the input is cut short or damaged. Another rank may still have been writing it.
    repro: Have one rank read an archive while another is downloading it.
    solution: >-
      Remove the damaged copy from its cache. Download shared files before the run, or under a temporary name.

  - code: 426
    phrase: SCHEMA_MISMATCH
    issuer: PIPELINE
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The data lacks a field or has another type than a schema, a writer or a query expects.
    repro: Write a null and then a string to one Parquet column.
    solution: >-
      Correct the field that the excerpt names. Give a writer an explicit `schema`, or an `adapter` that gives every
      document the same fields.
    pattern:
      - exception: [ArrowTypeError, ArrowNotImplementedError, CastError, DatasetGenerationCastError]
      - exception: [ColumnNotFoundError, SchemaError, SchemaErrors, SchemaFieldNotFoundError, ConversionException]
      - message: 'schema does not match|Schema at index \d+ was different|Could not convert .* with type|cannot mix (?:list|struct)'
      - {exception: TypeError, message: '^Couldn''t cast'}

  - code: 427
    phrase: DATA_OVER_LIMIT
    issuer: PIPELINE
    causer: DATA
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A document or batch is over a fixed limit of a library. More memory does not lift it.
    repro: Give spaCy a text of two million characters.
    solution: Filter or split very long documents, use smaller batches, or raise the limit that the excerpt names.
    pattern:
      - exception: [ArrowCapacityError, DecompressionBombError]
      - message:
          - '\[E088\]|offset overflow while|field larger than field limit|Input is too long|(?i:maximum (?:context|model) length)'
          - 'straddling object straddles|regex(?:p)? (?:backtrack|stack) limit|File name too long|Frame requires too much memory'

  - code: 428
    phrase: BAD_CONFIGURATION
    issuer: PIPELINE
    causer: CONFIGURATION
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A step or a service was given settings that it cannot work with.
    repro: Give `HuggingFaceDatasetReader` no split.
    solution: Correct the setting that the excerpt names.
    pattern:
      - exception: [ParamValidationError, HFValidationError, BadRequestError, InvalidArgument, InvalidRequest, ValidationError]
      - exception: [ConfigurationError, ConfigError, MisconfigurationException, ConfigAttributeError, MissingMandatoryValue]
      - exception: [ConfigCompositionException, MissingConfigException, ScannerError, ConstructorError]
      - exception: [UnrecognizedFlagError, IllegalFlagValueError]
      - http_status: [400, 405, 422]
      - {exception: AttributeError, message: 'DatasetDict'' object has no attribute'}
      - {exception: AssertionError, message: '(?i)must be divisible|number of tasks|world.size'}
      - message: 'before the\s+current process has finished its bootstrapping|Flags parsing error|no display name and no|api_key not configured'
      - log: '^\S+: error: (?:unrecognized arguments|the following arguments are required|argument -)'
      - message: '(?i)^\S+: (?:(?:unrecognized|invalid|unknown|illegal) (?:option|argument|flag)|option \S+ (?:is unknown|requires an arg)|missing (?:file )?operand)|flag provided but not defined|bad configuration option|^error: unexpected argument'

  - code: 432
    phrase: BAD_QUERY
    issuer: SERVICE
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A database refused the statement or its data.
    repro: Select from a table that does not exist.
    solution: Correct the statement, create what it names, or remove the offending rows.
    pattern:
      - exception: [sqlstate_22, sqlstate_23, sqlstate_3D, sqlstate_3F, sqlstate_42, IntegrityError, UndefinedTable, UndefinedColumn]
      - exception: [SQLSyntaxErrorException, CatalogException, BinderException, ParserException, AnalysisException]
      - message: '(?i)no such (?:table|column|function)|(?:relation|column|table|database|function|schema) .{1,80} (?:does not|doesn''t) exist|unknown column|syntax error at or near|near ".*": syntax error|error in your SQL syntax|duplicate (?:key|entry)|constraint failed|violates [\w -]+ constraint|invalid input syntax for'

  - code: 429
    phrase: NUMERIC_FAILURE
    issuer: PIPELINE
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A computation ran into NaN or infinity, and gave up.
    repro: Sample from a model whose half-precision logits overflow.
    solution: Use a wider float type or a smaller learning rate, and look for empty or extreme input.
    pattern:
      - exception: NanLossDuringTrainingError
      - message:
          - '(?i)loss scale already at minimum|minimum loss scale reached|\bloss (?:is|became|=) (?:nan|inf)|\bnan loss'
          - '(?i)probability tensor contains|returned nan values|Tensor had (?:NaN|Inf) values|is non-finite|found (?:nan|inf) in'

  - code: 440
    phrase: CODE_BUG
    issuer: PIPELINE
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The code raised a programming error, and the log shows no transient failure that could have caused it.
    repro: Read a metadata key that one document lacks.
    solution: Fix the line in the excerpt, and resume the run.
    pattern:
      - exception: [TypeError, KeyError, ValueError, AttributeError, AssertionError, IndexError, NameError, UnboundLocalError]
      - exception: [ZeroDivisionError, OverflowError, FloatingPointError, RecursionError, NotImplementedError, LookupError]
      - exception: [SyntaxError, IndentationError, TabError, StopIteration, UnicodeEncodeError, UnicodeError, PicklingError]
      - exception: [re.error, re.PatternError, struct.error, ArrowInvalid, JSONEncodeError, FrozenInstanceError, AxisError]
      - exception: [LinAlgError, InvalidArgumentError, UnsupportedOperation, InvalidOperation, UFuncTypeError]
      - exception: [ScopeParamShapeError, ScopeParamNotFoundError, ConcretizationTypeError, TracerArrayConversionError]
      - exception: [TracerBoolConversionError, UnexpectedTracerError, OperatorNotAllowedInGraphError, EinopsError, TypingError]
      - exception: [CompilationError, NotFittedError, InvalidIndexError, ArgumentError, ArithmeticError, PanicException]
      - exception: [UndefinedError, TemplateSyntaxError, ShapeError, InvalidOperationError, DuplicateError, MergeError]
      - exception: [NullPointerException, ArrayIndexOutOfBoundsException, IllegalArgumentException, ClassCastException]
      - exception: [FailedPreconditionError, UnimplementedError, OutOfRangeError, torch._dynamo.exc.Unsupported]
        none: {message: 'bytes than requested'}
      # A tensor library's check of its arguments, which has no type of its own.
      - exception: [RuntimeError, XlaRuntimeError, JaxRuntimeError, MXNetError, cv2.error]
        message:
          - '(?i)\A.*\b(?:(?:must|should|has to|needs to) (?:be|have|contain|match|equal)|can only be|only supports?|(?:is|are) (?:not supported|invalid))\b'
          - '(?i)\A.*\b(?:expected\b.*\bgot\b|invalid.argument|assertion\b.*\bfailed|shape inconsistent|not broadcast|not resizable)'
          - '(?i)\A.*\b(?:meta tensor|expected device|process group (?:has not been|is not) initialized)'
        none: {message: '(?i)\b(?:bytes|download\w*|status|http|response|server|service|retry|retried|again|later|time ?out)\b'}
      - log: '^(?:F\d{4} |[\d:. -]+ F )[^\]]*\] Check failed: '
        none: {log: '(?i)Check failed: .*(?:cuda|status|nccl|\.ok\(\))'}
      - log:
          - '^\S+: \S+:\d+: .*Assertion .* failed|^Assertion failed: |^panic: runtime error'
          - '^terminate called after throwing an instance of ''std::(?:out_of_range|invalid_argument|logic_error|length_error)'
          - '^\S+: line \d+: (?:syntax error|\S+: unbound variable)|^Fortran runtime error: Index'
          - '^ERROR: (?:LoadError: )*(?:(?:Bounds|Method|UndefVar|Argument|Domain|Inexact)Error|DimensionMismatch|Scalar indexing)'
          - '\.lua:\d+: (?:attempt to |bad argument )|^Error in .* : (?:subscript out of bounds|could not find function|object .* not found)'
      - message:
          - '(?i)size mismatch|shapes? .{0,80}(?:cannot be multiplied|is invalid for input|doesn''t match|mismatch)|must match the (?:size|existing)'
          - '(?i)Sizes of tensors must match|expects each tensor to be equal size|Given groups=\d|out of (?:range|bounds)'
          - '(?i)Expected (?:all tensors|tensor|scalar type|object of|\d-?d)|expected (?:input|m1|mat1|dtype)|(?:same|found) dtype|should be the same'
          - '(?i)not implemented for|does not require grad|by an inplace operation|backward through the graph a second time'
          - 'in loading state_dict|finished reduction in the prior iteration|changed size during iteration|view size is not compatible'
          - 'generator (?:raised StopIteration|already executing|ignored)|event loop is already running|cannot be called from a running'
          - '(?i)incompatible shapes?|shape mismatch|dimensions? (?:must|do not|mismatch)|Number of dims|Kernel size can''t be greater'
          - '(?i)output size is too small|cannot be converted to|can''t be cast to|only batches of spatial targets|multi-target not supported'
          - '(?i)must (?:have the same|be (?:a|an|of|either) \w+ (?:tensor|matrix|type))|expected .{1,80}\bbut (?:got|found)|negative dimension'
          - '(?i)cannot reshape|invalid for input|a leaf Variable|Expected to mark a variable ready only once|non-empty (?:list|tensor)'
          - 'is not fork-safe|Boolean value of Tensor|Can''t call numpy\(\) on Tensor|can be implicitly created only for scalar'
      - exception: [NumberFormatException, ArithmeticException, IndexOutOfBoundsException, StringIndexOutOfBoundsException, StackOverflowError]
      - exception: [NullReferenceException, IndexOutOfRangeException, DivideByZeroException, FormatException, InvalidCastException]
      - exception: [KeyNotFoundException, ArgumentNullException, UnsupportedOperationException, ReferenceError, RangeError, NoMethodError]
      - message:
          - '^panic: (?:assignment to entry in nil map|interface conversion|close of)|^fatal error: (?:concurrent map|all goroutines are asleep|stack overflow)'
          - 'Option::unwrap\(\)` on a `None`|^attempt to \w+ .*(?:overflow|zero)|^assertion .*failed|entered unreachable code|Parse(?:Int|Float)Error \{|strconv\.\w+: parsing'
          - '(?i)divi(?:sion|de) by zero|non-numeric argument|missing value where TRUE/FALSE|argument is of length zero|unused argument|could not find function|undefined columns selected'
          - '^\s*object .* not found|Can''t (?:call method|use an undefined|locate object method)|Undefined subroutine|undefined method|^jq: error.*(?:Cannot|not defined|syntax error)'
          - '^(?:[gm]?awk|sed): .*(?:syntax error|unexpected newline|unterminated|unknown (?:command|option to))|^syntax error at \S+ line'

  # --- A signal, where the log says no more

  - code: 139
    phrase: SEGMENTATION_FAULT
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Native code touched memory that is not its own (SIGSEGV).
    repro: Call `ctypes.string_at(0)`.
    solution: Find the input that crashes the library, then leave it out or upgrade the library.
    pattern:
      - signal: SIGSEGV
      - log: '(?i)^.{0,160}segmentation fault'
        none: {message: 'could be caused by a segmentation fault'}
      - log: '(?i)\bSIGSEGV\b|segfault at |(?:exit ?code|return ?code|exited with (?:exit )?(?:code|status))\W+(?:139|-11)\b|\bsignal:? 11\b'
      - exception: child_139

  - code: 135
    phrase: BUS_ERROR
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Native code read past the end of a mapped file or of shared memory (SIGBUS).
    repro: Truncate a file while it is memory-mapped.
    solution: Do not change files that ranks have mapped. In a container, check the size of `/dev/shm`.
    pattern:
      - signal: SIGBUS
      - log: '^.{0,160}Bus error|\bSIGBUS\b|(?i:exit ?code|return ?code|exited with (?:exit )?(?:code|status))\W+(?:135|-7)\b'

  - code: 132
    phrase: ILLEGAL_INSTRUCTION
    issuer: OS
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: A library was built for a newer CPU than this one (SIGILL).
    repro: Run an AVX-512 build on a CPU without it.
    solution: Install a build for this CPU, or keep the job to newer nodes.
    pattern:
      - signal: SIGILL
      - log: '^.{0,160}Illegal instruction|\bSIGILL\b|(?i:exit ?code|return ?code|exited with (?:exit )?(?:code|status))\W+(?:132|-4)\b'

  - code: 136
    phrase: ARITHMETIC_FAULT
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Native code divided an integer by zero (SIGFPE).
    repro: Send the rank SIGFPE.
    solution: Look for an empty input or batch, then leave it out or upgrade the library.
    pattern:
      - signal: SIGFPE
      - log: '^.{0,160}Floating[- ]point exception|\bSIGFPE\b|(?i:exit ?code|return ?code|exited with (?:exit )?(?:code|status))\W+(?:136|-8)\b'

  - code: 141
    phrase: BROKEN_PIPE
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The rank wrote to a pipe that nobody reads (SIGPIPE).
    repro: Pipe the output of a native program into `head`.
    solution: Find out why the program at the other end exited.
    pattern:
      - signal: SIGPIPE

  - code: 441
    phrase: MEMORY_CORRUPTION
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: Native code wrote over its own memory, and the C library or a sanitizer stopped it.
    repro: Free one pointer twice through `ctypes`.
    solution: As for a segmentation fault, find the input that crashes the library, or upgrade the library.
    pattern:
      - log:
          - '^(?:\*\*\* .*: )?(?:double free or corruption|corrupted (?:size vs|double-linked))|^\*\*\* (?:stack smashing|buffer overflow) detected'
          - '^(?:\*\*\* .*: )?(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): (?:invalid|corrupted|double free|unaligned|memory corruption)'
          - '^==\d+==ERROR: AddressSanitizer: '
        none: {signal: [SIGKILL, SIGTERM]}

  - code: 134
    phrase: ABORTED
    issuer: PIPELINE
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: RUNNING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: Native code aborted (SIGABRT).
    repro: Call `os.abort()`.
    solution: Read the lines before the abort for the library that gave up.
    pattern:
      - signal: SIGABRT
      - log: '^(?:.{0,160}[: ] )?Aborted(?: +\(core dumped\).*)?$|\bSIGABRT\b|(?:exit|return) ?code\W+(?:134|-6)\b|^terminate called'
      - exception: child_134

  - code: 311
    phrase: START_FAILED
    issuer: SCHEDULER
    causer: ENVIRONMENT
    type: UNKNOWN_FAILURE
    stage: LAUNCHING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: The job ended before the rank's first log line.
    repro: Give the executor an `env_command` that exits with status 3.
    solution: >-
      Check {job_setup} on the node, and that the node can read and write the folder of Slurm's logs.
    pattern:
      - scheduler_state: NOT_STARTED

  - code: 326
    phrase: KILLED_IN_SHELL
    issuer: OS
    causer: CODE
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    needs: memory
    reason: >-
      The shell reports that the process was killed, and gives no reason. On one machine that is nearly always the
      kernel, for lack of memory.
    repro: Run a script that fills the memory from a shell.
    solution: >-
      Confirm it with `dmesg`. Then run fewer {workers}, leave out very large input, or use a larger machine.
    pattern:
      - log: '^(?:\S+: (?:line \d+: +)?|\[\d+\]\+? +)?(?:\d+ +)?[Kk]illed(?:$|  )'

  - code: 137
    phrase: KILLED
    issuer: OS
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Something outside the rank killed it (SIGKILL).
    repro: Run `kill -9` on the rank's process.
    solution: If it keeps happening, look in `dmesg` for the kernel's out-of-memory killer.
    pattern:
      - signal: SIGKILL
      - log: '^srun: error: .*: Killed$|\bSIGKILL\b|(?i:exit ?code|return ?code|exited with (?:exit )?(?:code|status))\W+(?:137|-9)\b|\bsignal:? 9\b'
      - exception: child_137

  - code: 143
    phrase: TERMINATED
    issuer: OS
    causer: NODE
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Something outside the rank asked it to end (SIGTERM or SIGHUP).
    repro: Run `kill` on the rank's process.
    solution: >-
      If it keeps happening, find what sends the signal: a shutdown, an eviction or a watchdog.
    pattern:
      - signal: [SIGTERM, SIGHUP]
      - log: '^(?:srun: error: .*: )?Terminated$|\bSIG(?:TERM|HUP)\b|got signal: (?:1|15)\b|\bsignal:? 15\b'
      - exception: child_143

  - code: 130
    phrase: INTERRUPTED
    issuer: OS
    causer: PERSON
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: The rank was interrupted (SIGINT).
    repro: Run `kill -INT` on the rank's process.
    solution: Run the pipeline again.
    pattern:
      - signal: SIGINT
      - exception: KeyboardInterrupt

  - code: 413
    phrase: WORKER_DIED
    issuer: SCHEDULER
    causer: UNKNOWN
    type: PLATFORM_FAILURE
    stage: RUNNING
    behavior: TRANSIENT_NORMAL
    reaction: ALWAYS_RETRY
    reason: Ray or a process pool lost the process that ran the work, and does not know why.
    repro: Kill a Ray worker.
    solution: If it keeps happening, look in `dmesg` on that node for a lack of memory, and in the logs of the pool.
    pattern:
      - exception: WorkerCrashedError
      - {exception: [ActorDiedError, RayActorError], message: 'worker process has died|died unexpectedly'}
      - message: 'A worker died or was killed|Worker unexpectedly exits with a connection error|subprocesses has abruptly died'

  # --- The rest

  # A shell goes on after such a line, so it counts only where nothing else explains the end.
  - code: 430
    phrase: COMMAND_FAILED
    issuer: OS
    causer: ENVIRONMENT
    type: USER_FAILURE
    stage: RUNNING
    behavior: NON_TRANSIENT
    reaction: NEVER_RETRY
    reason: The job's script names a program or a path that is missing on the node, or its shell cannot run it.
    repro: Misspell a command in a job's script.
    solution: Correct the name, `PATH` or the file's mode. Run a bash script with bash, saved with Unix line ends.
    pattern:
      - log:
          - '^\s*\S+: (?:line \d+: )?\S+: command not found$'
          - '^\S+: (?:line \d+|.*bad interpreter|can''t open file).*(?:No such file or directory|Permission denied)(?:\n(?:srun|rankmedic): .*)*\z'
          - '^\S+: \d+: (?:.*: )?(?:not found|Bad substitution|Syntax error.*|Permission denied)(?:\n(?:srun|rankmedic): .*)*\z'
          - '^.{0,200}: (?i:exec format error)(?:\n(?:srun|rankmedic): .*)*\z'
      - exception: child_126
      - exit_code: 126

  - code: 431
    phrase: NO_OUTPUT
    issuer: SUPERVISOR
    causer: CODE
    type: UNKNOWN_FAILURE
    stage: COMPLETING
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: The command exited with status 0, and wrote nothing to `{output}`.
    repro: Run `rankmedic each logs --tasks 1 --output out.txt -- true {output}`.
    solution: >-
      Check that the program writes to the very path that it is given, and adds no suffix. For one that chooses its own
      file names, end `--output` with a slash. For one that prints its result, use `--stdout`.
    pattern:
      - scheduler_state: NO_OUTPUT

  - code: 0
    phrase: SUCCEEDED
    issuer: PIPELINE
    causer: UNKNOWN
    type: USER_SUCCESS
    stage: COMPLETING
    behavior: UNKNOWN
    reaction: NEVER_RETRY
    reason: The rank finished.
    repro: Run a sound pipeline.
    solution: Nothing.
    pattern:
      - exit_code: 0
        none: {scheduler_state: EXITED_EARLY}

  - code: 255
    phrase: UNKNOWN
    issuer: UNKNOWN
    causer: UNKNOWN
    type: UNKNOWN_FAILURE
    stage: UNKNOWN
    behavior: UNKNOWN
    reaction: RETRY_TO_MAX
    reason: No rule in the exit spec matches this failure.
    repro: Raise an exception class of your own.
    solution: Read the excerpt and the whole log. Once you know the cause, add a rule for it to a spec file (`--spec`).
