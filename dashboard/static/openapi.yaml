openapi: 3.1.0
info:
  title: Muster
  version: v1
  description: Fields and values are only ever added. Reading over loopback needs no token.
security: [{ token: [] }, {}]
paths:
  /api/v1/access:
    get:
      summary: What this caller may do
      parameters: [{ name: remember, in: query, description: Also put a valid token into a cookie, schema: { type: boolean } }]
      responses:
        "200":
          description: The valid token that was sent, and the job if the server shows only one. Either may be empty. Servers with the same token give the same fingerprint, in the header Muster-Fingerprint of /healthz.
          content:
            application/json:
              schema:
                type: object
                properties:
                  token: { type: string }
                  job: { type: string }
                  fingerprint: { type: string }
                  proxied: { type: boolean, description: The request has come through a reverse proxy }
                  token_advice: { type: string, description: Where the token is to be had }
                  flags: { type: string, description: The flags with which a command reaches these jobs }
                  read_flags: { type: string, description: "The same after this server has exited, or empty" }
                  reopen: { type: string, description: How to see a job again then }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/live:
    get:
      summary: The feed of the front page
      responses:
        "101": { description: A WebSocket with one Frame in each text message. }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/report.html:
    parameters: [{ $ref: "#/components/parameters/id" }]
    get:
      summary: The page that muster report writes
      responses:
        "200": { description: With the secrets hidden that the server knows or can recognise., content: { text/html: {} } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/stacks:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Take the stacks of a live job
      security: [{ token: [] }]
      responses:
        "200":
          description: The groups, and what muster stacks prints of them.
          content:
            application/json:
              schema: { type: object, properties: { stacks: { type: array, items: { $ref: "#/components/schemas/StackGroup" } }, text: { type: string } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs:
    get:
      summary: List the jobs
      responses:
        "200":
          description: Sorted by ID.
          content: { application/json: { schema: { type: object, properties: { jobs: { type: array, items: { $ref: "#/components/schemas/Summary" } } } } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}:
    parameters: [{ $ref: "#/components/parameters/id" }]
    get:
      summary: A job and its workers
      responses:
        "200":
          description: Exact as of event seq.
          content: { application/json: { schema: { $ref: "#/components/schemas/Snapshot" } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/why:
    parameters: [{ $ref: "#/components/parameters/id" }]
    get:
      summary: What the job is doing or waiting for, and what failed first
      responses:
        "200":
          description: The same as muster why --json.
          content: { application/json: { schema: { $ref: "#/components/schemas/Report" } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/events:
    parameters: [{ $ref: "#/components/parameters/id" }, { $ref: "#/components/parameters/after" }, { $ref: "#/components/parameters/type" }]
    get:
      summary: A page of events, or a feed of them
      responses:
        "101": { description: A WebSocket with one Event in each text message until the job ends. }
        "200":
          description: At most 1,000.
          content:
            application/json:
              schema: { type: object, properties: { events: { type: array, items: { $ref: "#/components/schemas/Event" } }, more: { type: boolean } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/events.jsonl:
    parameters: [{ $ref: "#/components/parameters/id" }, { $ref: "#/components/parameters/after" }, { $ref: "#/components/parameters/type" }]
    get:
      summary: Export events
      parameters: [{ name: q, in: query, description: "Words that must all be in an event's type, text, cause or last line of stderr", schema: { type: string } }]
      responses:
        "200": { description: One Event on each line., content: { application/x-ndjson: {} } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/live:
    parameters: [{ $ref: "#/components/parameters/id" }]
    get:
      summary: The feed of the page
      responses:
        "101": { description: A WebSocket with one Frame in each text message until the job ends. }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/workers/{worker}:
    parameters: [{ $ref: "#/components/parameters/id" }, { $ref: "#/components/parameters/worker" }]
    get:
      summary: A worker and its last 200 events
      responses:
        "200":
          description: Events are oldest first.
          content:
            application/json:
              schema: { allOf: [{ $ref: "#/components/schemas/Worker" }], properties: { events: { type: array, items: { $ref: "#/components/schemas/Event" } } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/workers/{worker}/log:
    parameters: [{ $ref: "#/components/parameters/id" }, { $ref: "#/components/parameters/worker" }]
    get:
      summary: A worker's log, fetched from its host
      parameters: [{ name: attempt, in: query, description: Keeps only this attempt in the text, schema: { type: integer } }]
      responses:
        "101": { description: A WebSocket with one Activity in each text message until the worker is done. }
        "200": { description: What the wrapper still keeps., content: { text/plain: {} } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/workers/{worker}/drain:
    parameters: [{ $ref: "#/components/parameters/id" }, { $ref: "#/components/parameters/worker" }]
    post:
      summary: Take a worker out of a job
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/cancel:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Cancel a job
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/scale:
    parameters:
      - { $ref: "#/components/parameters/id" }
      - { name: workers, in: query, required: true, schema: { type: integer } }
      - { name: min_workers, in: query, description: Gives an elastic job a new range, schema: { type: integer } }
    post:
      summary: Change the size of a job
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/checkpoint:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Ask all workers to save a checkpoint
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/tasks:
    parameters:
      - { $ref: "#/components/parameters/id" }
      - { name: state, in: query, schema: { enum: [waiting, running, completed, failed] } }
      - { name: from, in: query, description: The first task's number, schema: { type: integer } }
      - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000 } }
      - { name: q, in: query, description: "A task's number, or words that must all be in its input", schema: { type: string } }
      - { name: sort, in: query, schema: { enum: [number, -number, input, -input, seconds, -seconds] } }
      - { name: skip, in: query, description: Leaves out the first so many, schema: { type: integer, minimum: 0, maximum: 100000 } }
    get:
      summary: A page of tasks, with their results
      responses:
        "200":
          description: By number, unless sorted otherwise.
          content: { application/json: { schema: { $ref: "#/components/schemas/TaskPage" } } }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/tasks/{task}/kill:
    parameters: [{ $ref: "#/components/parameters/id" }, { name: task, in: path, required: true, schema: { type: integer } }]
    post:
      summary: Fail a task, and stop it
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/retry:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Run the failed tasks again
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/pause:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Pause a job
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/jobs/{id}/resume:
    parameters: [{ $ref: "#/components/parameters/id" }]
    post:
      summary: Let a paused job go on
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Stored" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/cluster:
    get:
      summary: The nodes, with their slots and load
      responses:
        "200": { $ref: "#/components/responses/Cluster" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/nodes/{node}/cordon:
    parameters:
      - { $ref: "#/components/parameters/node" }
      - { name: drain, in: query, description: Also move its jobs elsewhere, schema: { type: boolean } }
      - { name: reason, in: query, schema: { type: string } }
    post:
      summary: Keep new work off a node
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Cluster" }
        default: { $ref: "#/components/responses/Error" }
  /api/v1/nodes/{node}/uncordon:
    parameters: [{ $ref: "#/components/parameters/node" }]
    post:
      summary: Let a node take work again
      security: [{ token: [] }]
      responses:
        "200": { $ref: "#/components/responses/Cluster" }
        default: { $ref: "#/components/responses/Error" }
  /metrics:
    get:
      summary: Prometheus metrics
      responses: { "200": { description: The text format. } }
  /healthz:
    get:
      summary: Whether the process runs
      security: []
      responses: { "200": { description: It does. } }
  /readyz:
    get:
      summary: Whether it can read from ZooKeeper
      security: []
      responses: { "200": { description: It can. }, "503": { description: It cannot. } }
components:
  securitySchemes:
    token: { type: http, scheme: bearer }
  parameters:
    id: { name: id, in: path, required: true, schema: { type: string } }
    worker: { name: worker, in: path, required: true, schema: { type: integer } }
    node: { name: node, in: path, required: true, schema: { type: string } }
    after: { name: after, in: query, description: "SEQ, JOB_UID:SEQ or now", schema: { type: string } }
    type: { name: type, in: query, description: Event types separated by commas, schema: { type: string } }
  responses:
    Cluster:
      description: Nodes are sorted by name.
      content: { application/json: { schema: { $ref: "#/components/schemas/Cluster" } } }
    Stored:
      description: The request is stored.
      content: { application/json: { schema: { $ref: "#/components/schemas/Summary" } } }
    Error:
      description: 400 bad query, 401 token, 403 Origin or Host, 404 unknown, 409 not running, 410 past the retention, 502 and 503 cannot be read now.
      content: { application/json: { schema: { type: object, properties: { error: { type: string } } } } }
  schemas:
    Event:
      type: object
      properties:
        seq: { type: integer }
        time: { type: string, format: date-time }
        job: { type: string }
        job_uid: { type: string }
        epoch: { type: integer }
        generation: { type: integer }
        type: { type: string }
        worker: { type: integer }
        attempt: { type: integer }
        host: { type: string }
        pid: { type: integer }
        cause: { type: string }
        exit_code: { type: integer }
        signal: { type: string }
        message: { type: string }
        stderr_tail: { type: string }
        traceback: { type: string }
        evidence: { type: string }
        by: { type: string }
        undetermined: { type: boolean }
        stacks: { type: array, items: { $ref: "#/components/schemas/StackGroup" } }
        knock_on: { type: boolean }
        omitted: { type: integer }
        role: { type: string }
        name: { type: string }
        checkpoint: { type: integer }
        task: { type: integer }
        input: { type: string }
        size: { type: integer }
        missing: { type: array, items: { type: integer } }
    StackGroup:
      type: object
      properties:
        role: { type: string }
        workers: { type: array, items: { type: integer } }
        count: { type: integer }
        ranges: { type: string }
        waits_in: { type: string }
        state: { type: string }
        cores: { type: number }
        frames: { type: array, items: { $ref: "#/components/schemas/StackFrame" } }
        source: { type: string }
        problem: { type: string }
        child_frames: { type: array, items: { $ref: "#/components/schemas/StackFrame" } }
    StackFrame:
      type: object
      properties:
        function: { type: string }
        file: { type: string }
        line: { type: integer }
        program: { type: boolean }
        native: { type: boolean }
    OptionalEvent:
      oneOf: [{ $ref: "#/components/schemas/Event" }, { type: "null" }]
    Summary:
      type: object
      properties:
        job: { type: string }
        job_uid: { type: string }
        state: { type: string }
        size: { type: integer }
        seq: { type: integer }
        numbers: { type: integer }
        min_size: { type: integer }
        max_size: { type: integer }
        scaling_to: { type: integer }
        roles: { type: array, items: { $ref: "#/components/schemas/Role" } }
        spares: { type: integer }
        checkpoint: { type: integer }
        checkpoint_wanted: { type: integer }
        no_checkpoint_handler: { type: boolean }
        draining: { type: array, items: { type: integer } }
        outages: { type: array, items: { $ref: "#/components/schemas/Outage" } }
        checking_host: { type: string }
        barriers: { type: array, items: { $ref: "#/components/schemas/Barrier" } }
        stragglers: { type: array, items: { $ref: "#/components/schemas/Straggler" } }
        slow_workers: { type: array, items: { $ref: "#/components/schemas/SlowWorker" } }
        goodput: { $ref: "#/components/schemas/Goodput" }
        tasks: { $ref: "#/components/schemas/TaskSummary" }
        placement: { $ref: "#/components/schemas/Placement" }
        oldest_seq: { type: integer }
        epoch: { type: integer }
        generation: { type: integer }
        restarts: { type: integer }
        max_restarts: { type: integer }
        on_failure: { type: string }
        created: { type: string, format: date-time }
        owner: { type: string }
        started: { type: string, format: date-time }
        ended: { type: string, format: date-time }
        running_seconds: { type: number }
        cause: { type: string }
        message: { type: string }
        leader: { $ref: "#/components/schemas/Leader" }
        standbys: { type: array, items: { type: string } }
        broken_by: { $ref: "#/components/schemas/Event" }
        first_failure: { $ref: "#/components/schemas/OptionalEvent" }
        root_cause: { $ref: "#/components/schemas/OptionalEvent" }
    Snapshot:
      allOf: [{ $ref: "#/components/schemas/Summary" }]
      properties:
        missing: { type: array, items: { type: integer } }
        workers: { type: array, items: { $ref: "#/components/schemas/Worker" } }
        progress: { $ref: "#/components/schemas/Progress" }
    Leader:
      type: [object, "null"]
      properties: { address: { type: string }, host: { type: string }, pid: { type: integer } }
    Placement:
      type: object
      properties:
        priority: { type: integer }
        command: { type: array, items: { type: string } }
        resources: { $ref: "#/components/schemas/Resources" }
        depends_on: { type: array, items: { $ref: "#/components/schemas/Dependency" } }
        time_limit_seconds: { type: number }
        position: { type: integer }
        waiting: { type: string }
        yielding: { type: string }
        pausing: { type: boolean }
        nodes: { type: object, additionalProperties: { type: integer } }
        hooks: { type: array, items: { $ref: "#/components/schemas/Hook" } }
        archived: { type: string, format: date-time }
    Resources:
      type: object
      properties: { cpus: { type: integer }, memory_bytes: { type: integer }, gpus: { type: integer } }
    Dependency:
      type: object
      properties: { job: { type: string }, when: { type: string }, outcome: { type: string } }
    Hook:
      type: object
      properties: { name: { type: string }, done: { type: boolean }, trouble: { type: string } }
    Cluster:
      type: object
      properties:
        scheduler: { $ref: "#/components/schemas/Leader" }
        safe_mode: { type: boolean }
        queued: { type: integer }
        first: { type: string }
        waiting: { type: string }
        nodes: { type: array, items: { $ref: "#/components/schemas/Node" } }
    Node:
      type: object
      properties:
        name: { type: string }
        state: { type: string }
        reason: { type: string }
        host: { type: string }
        pid: { type: integer }
        slots: { type: integer }
        booked: { type: integer }
        jobs: { type: object, additionalProperties: { type: integer } }
        labels: { type: object, additionalProperties: { type: string } }
        devices: { type: array, items: { type: string } }
        resources: { $ref: "#/components/schemas/Resources" }
        booked_resources: { $ref: "#/components/schemas/Resources" }
        load: { $ref: "#/components/schemas/Load" }
    Load:
      type: object
      properties:
        cores: { type: integer }
        free_cores: { type: number }
        memory_bytes: { type: integer }
        free_memory_bytes: { type: integer }
        free_disk_bytes: { type: integer }
    TaskSummary:
      type: object
      properties:
        total: { type: integer }
        waiting: { type: integer }
        running: { type: integer }
        completed: { type: integer }
        failed: { type: integer }
        slots: { type: integer }
        unlinked: { type: integer }
        cut: { type: integer }
        rate: { type: number }
        remaining_seconds: { type: number }
        columns: { type: array, items: { type: string } }
        list_open: { type: boolean, description: The list is still arriving }
        names: { type: array, items: { $ref: "#/components/schemas/NamedTasks" } }
    NamedTasks:
      type: object
      properties:
        name: { type: string }
        total: { type: integer }
        completed: { type: integer }
        failed: { type: integer }
        mean_seconds: { type: number }
    WorkerTasks:
      type: object
      properties:
        slots: { type: integer }
        running: { type: integer }
        completed: { type: integer }
        failed: { type: integer }
        withheld:
          type: boolean
          description: It gets no tasks, because those that it fails complete elsewhere. The events tasks_withheld and tasks_resumed tell of a change
    TaskResult:
      type: object
      properties:
        task: { type: integer }
        input: { type: string }
        state: { type: string }
        attempt: { type: integer }
        worker: { type: [integer, "null"] }
        exit_code: { type: [integer, "null"] }
        output: { type: string }
        truncated: { type: boolean }
        name: { type: string }
        reduce: { type: boolean }
        seconds: { type: number }
        cause: { type: string }
        signal: { type: string }
        message: { type: string }
        stderr_tail: { type: string }
        stdout_tail: { type: string }
        columns: { type: object, additionalProperties: { type: string } }
        host: { type: string }
        started: { type: string, format: date-time }
        cpu_seconds: { type: number }
        peak_memory_bytes: { type: integer }
        stdout_bytes: { type: integer }
        stderr_bytes: { type: integer }
        kept_from: { $ref: "#/components/schemas/KeptFrom" }
        input_base64: { type: string, contentEncoding: base64 }
        output_base64: { type: string, contentEncoding: base64 }
    TaskPage:
      type: object
      properties:
        tasks: { type: array, items: { $ref: "#/components/schemas/TaskResult" } }
        more: { type: boolean }
        counts: { type: object, description: All the job's tasks by state, additionalProperties: { type: integer } }
    Outage:
      type: object
      properties: { epoch: { type: integer }, seconds: { type: number } }
    Labels:
      type: object
      properties: { state: { type: string }, size: { type: string }, trouble: { type: string } }
    ListedJob:
      allOf: [{ $ref: "#/components/schemas/Summary" }]
      properties:
        labels: { $ref: "#/components/schemas/Labels" }
    WorkerMark:
      type: object
      properties:
        worker: { type: integer }
        reported: { type: integer, description: "The time of its progress report, in Unix milliseconds" }
        mark: { type: string, enum: [gone, stopping, silent] }
    ShownEvent:
      allOf: [{ $ref: "#/components/schemas/Event" }]
      properties:
        text: { type: string }
    Incident:
      type: object
      properties:
        number: { type: integer }
        cause: { $ref: "#/components/schemas/Event" }
        title: { type: string }
        output: { type: string }
        evidence: { type: string }
        stacks: { type: string }
        knock_ons: { type: array, items: { type: string } }
        knock_on_count: { type: integer }
    Health:
      type: object
      properties:
        now: { type: string, format: date-time }
        warning: { type: string }
        unled: { type: boolean, description: "Nobody leads, or the leader does not answer" }
        standbys: { type: integer, description: Those that answer }
        peers: { type: array, description: The addresses of all masters or schedulers, items: { type: string } }
        silent: { type: array, description: The addresses of those on record that do not answer, items: { type: string } }
        goodput: { $ref: "#/components/schemas/Goodput" }
        goodput_text: { type: string }
        running_seconds: { type: number }
    KeptFrom:
      type: object
      properties: { list: { type: integer }, task: { type: integer } }
    Role:
      type: object
      properties: { name: { type: string }, workers: { type: integer }, on_failure: { type: string } }
    Barrier:
      type: object
      properties:
        name: { type: string }
        role: { type: string }
        since: { type: string, format: date-time }
        arrived: { type: integer }
        absent: { type: integer }
        missing: { type: array, items: { type: integer } }
    Straggler:
      type: object
      properties: { worker: { type: integer }, last: { type: integer }, of: { type: integer }, seconds: { type: number } }
    SlowWorker:
      type: object
      properties: { worker: { type: integer }, step_seconds: { type: number }, peer_step_seconds: { type: number } }
    Goodput:
      type: object
      description: How the wall time was spent. The five parts from kept_seconds to waiting_seconds add up to wall_seconds.
      properties:
        share: { type: number }
        wall_seconds: { type: number }
        kept_seconds: { type: number }
        lost_seconds: { type: number }
        noticing_seconds: { type: number }
        restarting_seconds: { type: number }
        waiting_seconds: { type: number }
        unsaved_seconds: { type: number }
    Progress:
      type: object
      properties: { step: { type: integer }, total: { type: integer }, text: { type: string }, remaining_seconds: { type: number } }
    Worker:
      type: object
      properties:
        progress: { $ref: "#/components/schemas/Progress" }
        reported: { type: string, format: date-time }
        silent_seconds: { type: number }
        log_dir: { type: string }
        worker: { type: integer }
        rank: { type: integer }
        role: { type: string }
        state: { type: string }
        attempt: { type: integer }
        host: { type: string }
        pid: { type: integer }
        tasks: { $ref: "#/components/schemas/WorkerTasks" }
        wrapper_pid: { type: integer }
        address: { type: string }
        metadata: { type: object, additionalProperties: { type: string } }
        stopping: { type: boolean }
        gone: { type: boolean }
        cause: { type: string }
    Report:
      type: object
      properties:
        job: { type: string }
        state: { type: string }
        sentence: { type: string }
        notes: { type: array, items: { type: string } }
        first_failure: { $ref: "#/components/schemas/OptionalEvent" }
        root_cause: { $ref: "#/components/schemas/OptionalEvent" }
        failed_tasks: { type: array, items: { $ref: "#/components/schemas/TaskResult" } }
        knock_ons: { type: array, items: { $ref: "#/components/schemas/Group" } }
    Group:
      type: object
      properties:
        generation: { type: integer }
        cause: { type: string }
        message: { type: string }
        workers: { type: array, items: { type: integer } }
        hosts: { type: array, items: { type: string } }
    Activity:
      type: object
      properties:
        log: { type: string, contentEncoding: base64 }
        trouble: { type: string }
        skipped: { type: integer }
        attempt: { type: integer }
        usage: { type: object, properties: { cores: { type: number }, memory_bytes: { type: integer } } }
        progress: { $ref: "#/components/schemas/Progress" }
    Frame:
      type: object
      description: >
        A snapshot replaces the workers, history frames give the events before it and may repeat some, and each delta's n is one more than
        the last. A client that falls behind gets a new snapshot. One frame comes at least every second.
      properties:
        kind: { enum: [snapshot, history, delta] }
        n: { type: integer }
        away: { type: boolean, description: ZooKeeper does not answer }
        summary: { $ref: "#/components/schemas/Summary" }
        sentence: { type: string }
        notes: { type: array, items: { type: string } }
        progress: { $ref: "#/components/schemas/Progress" }
        rows: { type: array, description: "The workers that changed, as [worker, state, attempt, host, pid, cause, role, rank, progress, tasks]", items: { type: array } }
        marks: { type: array, description: "More about those of the rows that have reported progress, or that something is the matter with", items: { $ref: "#/components/schemas/WorkerMark" } }
        milestones: { type: array, description: "Failures, root causes, generations and elections, also from before the history", items: { $ref: "#/components/schemas/ShownEvent" } }
        events: { type: array, description: With only the last line of stderr_tail, items: { $ref: "#/components/schemas/ShownEvent" } }
        health: { $ref: "#/components/schemas/Health" }
        labels: { $ref: "#/components/schemas/Labels" }
        incidents: { type: array, description: Those that are new or have changed, items: { $ref: "#/components/schemas/Incident" } }
        failed_tasks: { type: array, description: "The first 50, once the job has ended", items: { $ref: "#/components/schemas/TaskResult" } }
        listed: { type: boolean, description: The front page's jobs have been read }
        jobs: { type: array, description: Those that have changed, items: { $ref: "#/components/schemas/ListedJob" } }
        removed: { type: array, description: The IDs of those that have gone, items: { type: string } }
        cluster: { $ref: "#/components/schemas/Cluster" }
