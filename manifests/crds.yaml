---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 8c82f388e9
  labels:
    app.kubernetes.io/part-of: lockstep
  name: gitsyncs.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: GitSync
    plural: gitsyncs
    singular: gitsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.queued
      name: Queued
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.appliedCommit
      name: Applied
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Git branch, applied to the cluster one commit at a time
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                type: string
            type: object
          spec:
            description: "One queue: a Git branch applied to the cluster one commit at a time."
            properties:
              awaits:
                description: Those that depend on this GitSync also wait for these objects.
                items:
                  description: An object that has to be healthy before those that depend on a GitSync go on.
                  properties:
                    apiVersion:
                      default: ""
                      description: The object's API version.
                      type: string
                    kind:
                      default: ""
                      description: The object's kind.
                      type: string
                    name:
                      default: ""
                      description: The object's name.
                      type: string
                    namespace:
                      default: ""
                      description: The object's namespace.
                      type: string
                  type: object
                type: array
              awaitsChildren:
                description: They also wait for its children.
                type: boolean
              branch:
                description: "Default: the remote's HEAD."
                nullable: true
                type: string
              cluster:
                description: "The cluster to apply it to, which also holds its ledger. Default: this one."
                nullable: true
                properties:
                  argo:
                    description: >-
                      An Application's destination, which is looked for among Argo CD's cluster
                      Secrets.
                    nullable: true
                    properties:
                      name:
                        description: The cluster's name in Argo CD.
                        type: string
                      namespace:
                        default: ""
                        description: Where the Secrets are.
                        type: string
                      server:
                        description: The address of the cluster's API server.
                        type: string
                    type: object
                  secretRef:
                    description: A Secret with a kubeconfig, or one of Argo CD's cluster Secrets.
                    nullable: true
                    properties:
                      key:
                        description: "The kubeconfig's key. Default: `kubeconfig`, `value` or `value.yaml`."
                        nullable: true
                        type: string
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: "Default: the GitSync's."
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                type: object
              createNamespace:
                description: Makes the target namespace if it is missing.
                type: boolean
              decryption:
                description: How to read files that sops has encrypted.
                nullable: true
                properties:
                  secretRef:
                    description: A Secret of this namespace whose values are age keys.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: "Default: that of the object which names it. The GitSync needs the right to read it."
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              dependsOn:
                description: GitSyncs that go first.
                items:
                  properties:
                    name:
                      description: The other GitSync's name.
                      type: string
                    namespace:
                      description: "Default: this GitSync's."
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              forge:
                description: Where pull requests are planned and reported.
                nullable: true
                properties:
                  commands:
                    description: >-
                      Lets those who may write to the repository approve, retry, skip and cancel with
                      a comment on the merged pull request.
                    type: boolean
                  kind:
                    description: Which forge it is.
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    - Forgejo
                    type: string
                  name:
                    description: "What its statuses and comments go by, for GitSyncs of one repository that have the same name. Default: the GitSync's."
                    nullable: true
                    pattern: ^[a-z0-9][a-z0-9.-]{0,62}$
                    type: string
                  planForks:
                    description: >-
                      Also plans pull requests from forks, which shows their authors what the GitSync
                      may read.
                    type: boolean
                  project:
                    description: "As `owner/name`. Default: from `repo`."
                    nullable: true
                    type: string
                  secretRef:
                    description: "A Secret with `token` or a GitHub App's keys, `webhookSecret`, or both. Default: the repository's."
                    nullable: true
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: "Default: that of the object which names it. The GitSync needs the right to read it."
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: "The root of its API. Default: from `repo`."
                    nullable: true
                    type: string
                required:
                - kind
                type: object
              healthChecks:
                description: Health rules for custom resources.
                items:
                  description: >-
                    Go templates over the live object, which hold when they print `true`, or else
                    CEL expressions as Flux has them.
                  properties:
                    current:
                      description: A CEL expression that holds once it is healthy.
                      type: string
                    failed:
                      description: A CEL expression that holds once it has failed.
                      type: string
                    failedWhen:
                      description: As the annotation `lockstep.dev/failed-when`.
                      type: string
                    group:
                      description: "Default: any."
                      type: string
                    healthyWhen:
                      description: As the annotation `lockstep.dev/healthy-when`.
                      type: string
                    inProgress:
                      description: A CEL expression, as in Flux, that holds while the object is on its way.
                      type: string
                    kind:
                      description: The kind of the objects that the rule is for.
                      type: string
                  required:
                  - kind
                  type: object
                type: array
              healthTimeoutSeconds:
                description: "Seconds that a wave may take to become healthy. Default: 600."
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              helm:
                description: How to build the folder, if it is a Helm chart.
                properties:
                  releaseName:
                    description: "Default: the GitSync's name."
                    nullable: true
                    type: string
                  secretRefs:
                    description: >-
                      Secrets with the `url` of a repository that a dependency is in, and its
                      credentials.
                    items:
                      properties:
                        name:
                          description: The Secret's name.
                          type: string
                        namespace:
                          description: "Default: that of the object which names it. The GitSync needs the right to read it."
                          nullable: true
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  valueFiles:
                    description: From the chart's folder, or with a leading slash from the repository's root.
                    items:
                      type: string
                    type: array
                  values:
                    description: These win over the files.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              ignoreDifferences:
                description: Fields that Git sets only when it creates an object.
                items:
                  properties:
                    group:
                      description: The objects' API group.
                      type: string
                    jsonPointers:
                      default: []
                      description: In a list, `*` is each entry, and `key=text` those with that value.
                      items:
                        type: string
                      type: array
                    kind:
                      description: This and `group` may be `*`.
                      type: string
                    managedFieldsManagers:
                      description: The fields that these field managers own.
                      items:
                        type: string
                      type: array
                    name:
                      description: Only the objects of this name.
                      type: string
                    namespace:
                      description: Only the objects in this namespace.
                      type: string
                    release:
                      description: Only the objects of this release, as `namespace/name`.
                      type: string
                  required:
                  - kind
                  type: object
                type: array
              keepRecords:
                description: |-
                  How many records stay objects of their own; older ones are packed. Default: 1000. With 0, all do.
                  If it is set and there are notes, older ones are kept only there.
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              layout:
                description: "With Flux or ArgoCD, that tool's Kustomizations or Applications become GitSyncs. Default: Plain."
                enum:
                - Plain
                - Flux
                - ArgoCD
                type: string
              manual:
                description: Each commit that changes anything waits for `approve`.
                type: boolean
              member:
                description: What makes a GitSync a member. Its set writes this.
                nullable: true
                properties:
                  isStaged:
                    description: It takes only the commits that the set has cleared for it.
                    type: boolean
                  reportsItself:
                    description: >-
                      The members follow different branches, so each reports to its forge, and the
                      set does not.
                    type: boolean
                  set:
                    default: ""
                    type: string
                  start:
                    description: >-
                      The set takes it out once the first sync is through, so that an emptied cluster
                      replays nothing.
                    nullable: true
                    properties:
                      operations:
                        description: What to do with the operations in it.
                        enum:
                        - Run
                        - Skip
                        type: string
                      rev:
                        description: A commit, a tag, or `root` for the first commit.
                        type: string
                    required:
                    - operations
                    - rev
                    type: object
                type: object
              notes:
                description: Pushes the records to `refs/notes/lockstep/<name>`.
                type: boolean
              notify:
                description: A webhook that is told of halts, gates and completions.
                nullable: true
                properties:
                  events:
                    description: "Default: all."
                    items:
                      enum:
                      - Halt
                      - Gate
                      - Completion
                      - ScheduleFailure
                      type: string
                    type: array
                  secretRef:
                    description: A Secret whose `url` is posted to.
                    properties:
                      name:
                        description: The Secret's name.
                        type: string
                      namespace:
                        description: "Default: that of the object which names it. The GitSync needs the right to read it."
                        nullable: true
                        type: string
                    required:
                    - name
                    type: object
                required:
                - secretRef
                type: object
              parent:
                description: What makes a GitSync a child. Its parent writes this.
                nullable: true
                properties:
                  context:
                    description: >-
                      For a child of another branch, the sources and projects of the parent's tree,
                      as a list of `items`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  definition:
                    description: The Kustomization or Application, as the parent last applied it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  home:
                    default: ""
                    description: >-
                      The namespace of the first definition on the way here, where Argo CD has its
                      projects and credentials.
                    type: string
                  isNew:
                    description: >-
                      That commit had its turn in the parent's queue, so the operations in it have
                      not run anywhere.
                    type: boolean
                  names:
                    default: []
                    description: The GitSyncs above it, from the top of the tree to the one that applies it.
                    items:
                      type: string
                    type: array
                  removed:
                    default: false
                    description: >-
                      The parent has pruned it. It removes or leaves its objects, and then deletes
                      itself.
                    type: boolean
                  since:
                    description: The commit that brought it, where its first sync starts.
                    nullable: true
                    type: string
                  top:
                    description: For a child of the same branch, how to read its definition at any commit.
                    nullable: true
                    properties:
                      depth:
                        description: Its place in `names`.
                        format: uint
                        minimum: 0.0
                        type: integer
                      spec:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - depth
                    - spec
                    type: object
                type: object
              path:
                description: "The folder of manifests. Default: the root."
                nullable: true
                type: string
              policy:
                description: What a commit must have, and when it may start.
                properties:
                  allow:
                    description: With any, a commit starts only inside one of these.
                    items:
                      properties:
                        days:
                          description: "The days on which it begins. Default: all."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                        from:
                          description: "A time such as 09:00, or a date such as 2030-12-20 with or without a time. Default: midnight."
                          type: string
                        reason:
                          description: Shown while it holds a commit.
                          type: string
                        to:
                          description: Of the same form as `from`. A date alone includes its day.
                          type: string
                      type: object
                    type: array
                  approvals:
                    description: >-
                      How many people other than its author must have approved the commit's pull
                      request.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  freeze:
                    description: No commit starts inside one of these.
                    items:
                      properties:
                        days:
                          description: "The days on which it begins. Default: all."
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          type: array
                        from:
                          description: "A time such as 09:00, or a date such as 2030-12-20 with or without a time. Default: midnight."
                          type: string
                        reason:
                          description: Shown while it holds a commit.
                          type: string
                        to:
                          description: Of the same form as `from`. A date alone includes its day.
                          type: string
                      type: object
                    type: array
                  signers:
                    description: >-
                      SSH public keys, lines of an allowed_signers file, or armored GPG public keys.
                      With any, one must have signed the commit.
                    items:
                      type: string
                    type: array
                  timeZone:
                    description: "Of the windows, such as Europe/Berlin. Default: UTC."
                    nullable: true
                    type: string
                type: object
              pollSeconds:
                description: "Seconds between fetches. Default: 60."
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              prune:
                description: With false, what Git drops stays in the cluster.
                nullable: true
                type: boolean
              pruneLimit:
                description: "A commit that deletes more objects waits for approval. Default: half of them, and at least 5."
                minimum: 0.0
                nullable: true
                pattern: ^([0-9]+|(100|[0-9]{1,2})%)$
                x-kubernetes-int-or-string: true
              replace:
                description: An object is deleted and made anew when a field that cannot change does.
                type: boolean
              repo:
                description: A URL, or a local path.
                type: string
              secretRef:
                description: A Secret of this namespace with the repository's credentials.
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                  namespace:
                    description: "Default: that of the object which names it. The GitSync needs the right to read it."
                    nullable: true
                    type: string
                required:
                - name
                type: object
              selfHeal:
                description: With false, drift is reported and not repaired.
                nullable: true
                type: boolean
              serviceAccountName:
                description: "The ServiceAccount of this namespace to act as. Default outside the daemon's namespace: `default`."
                nullable: true
                type: string
              serviceAccountNamespace:
                description: >-
                  The namespace of that account, if it is another. Only a GitSync in the daemon's
                  namespace may set it.
                nullable: true
                type: string
              targetNamespace:
                description: "For objects that name no namespace. Default: the GitSync's own."
                nullable: true
                type: string
              upTo:
                description: A tag, branch or commit to stop at.
                nullable: true
                type: string
              upstream:
                description: >-
                  What to do with files in upstream's groups where the cluster itself serves
                  their kind.
                enum:
                - Native
                - PassThrough
                - null
                nullable: true
                type: string
            required:
            - repo
            type: object
          status:
            description: "Written whole by merge patch, so empty fields are serialised too: they clear what was there."
            nullable: true
            properties:
              appliedCommit:
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: A moment, in RFC 3339.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              drift:
                default: []
                description: Objects that differ from Git and are not repaired, with the reason.
                items:
                  type: string
                type: array
              holder:
                default: ""
                description: The Lease of the process that writes.
                type: string
              member:
                description: Of a member of a set with stages.
                nullable: true
                properties:
                  begun:
                    description: The commit of its first sync, while that is open.
                    nullable: true
                    type: string
                  cause:
                    default: ""
                    description: Why it is not healthy.
                    type: string
                  changed:
                    description: The last that wrote something.
                    nullable: true
                    type: string
                  doubt:
                    description: The doubt of its batch, as it last heard of it.
                    nullable: true
                    type: string
                  doubtBase:
                    description: >-
                      How far back its set was looking then. The commits from there to the doubt are
                      the suspects.
                    nullable: true
                    type: string
                  givenUp:
                    description: The last that a person skipped a part of, or jumped to.
                    nullable: true
                    type: string
                  hasNewSettings:
                    default: false
                    description: Its spec renders otherwise than the one that its commit was applied with.
                    type: boolean
                  health:
                    default: Unknown
                    enum:
                    - Healthy
                    - Unreachable
                    - Unknown
                    - Unwell
                    - Halted
                    type: string
                  healthySince:
                    description: A moment, in RFC 3339.
                    nullable: true
                    type: string
                  reached:
                    description: The last commit that it has applied, or that changes nothing in it.
                    nullable: true
                    type: string
                  requiredFixes:
                    default: []
                    description: The latest fixes that it needed.
                    items:
                      description: The commits from `first` to `last` may only be applied together with `fix`.
                      properties:
                        cause:
                          enum:
                          - Revert
                          - Trailer
                          - Correction
                          - Expedite
                          - Confirmation
                          - Stage
                          type: string
                        first:
                          type: string
                        fix:
                          type: string
                        last:
                          type: string
                      required:
                      - cause
                      - first
                      - fix
                      - last
                      type: object
                    type: array
                  restsAt:
                    description: The clearance under which it can do nothing more. None while it works.
                    nullable: true
                    type: string
                type: object
              message:
                default: ""
                type: string
              noted:
                default: 0
                description: That of the newest record in the notes.
                format: uint64
                minimum: 0.0
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              observedRefresh:
                description: The value of `lockstep.dev/refresh` that this status takes into account.
                nullable: true
                type: string
              openCommit:
                description: The commit that is being applied, or that the queue is halted on.
                nullable: true
                type: string
              phase:
                default: Applying
                enum:
                - Synced
                - Applying
                - Waiting
                - Halted
                - Suspended
                type: string
              pins:
                default: []
                description: What takes its content from another commit.
                items:
                  type: string
                type: array
              problems:
                default: []
                items:
                  description: Why a commit cannot go on.
                  properties:
                    chain:
                      description: The GitSyncs that lead to it, if it is in a child.
                      nullable: true
                      type: string
                    field:
                      nullable: true
                      type: string
                    file:
                      nullable: true
                      type: string
                    hint:
                      description: What to do about it.
                      type: string
                    line:
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      type: string
                    object:
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              queue:
                default: []
                description: The first of them.
                items:
                  properties:
                    author:
                      default: ""
                      type: string
                    commit:
                      type: string
                    committedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    subject:
                      type: string
                  required:
                  - commit
                  - subject
                  type: object
                type: array
              queued:
                default: 0
                description: How many commits wait, the open one included.
                format: uint
                minimum: 0.0
                type: integer
              records:
                default: 0
                description: The sequence number of the newest CommitRecord.
                format: uint64
                minimum: 0.0
                type: integer
              refusals:
                default: []
                description: The latest requests that the writer turned down.
                items:
                  properties:
                    message:
                      type: string
                    request:
                      type: string
                  required:
                  - message
                  - request
                  type: object
                type: array
              reports:
                description: How far the reports to the outside have come. Each is written by its own task.
                properties:
                  forge:
                    default:
                      error: ""
                      record: null
                      standing: ""
                    properties:
                      error:
                        default: ""
                        description: Why the latest attempt failed.
                        type: string
                      offer:
                        description: The commands that lockstep's comment on a pull request shows, or showed last.
                        nullable: true
                        properties:
                          answer:
                            default: ""
                            description: What became of the last command.
                            type: string
                          heard:
                            default: 0
                            description: The newest comment that has been dealt with.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          key:
                            default: ""
                            description: Stands for the gate or the failure. Empty while none is showing.
                            type: string
                          request:
                            default: ""
                            description: The request that it was turned into.
                            type: string
                          since:
                            default: "1970-01-01T00:00:00Z"
                            description: Since when it has been showing, by the forge's clock.
                            type: string
                        type: object
                      record:
                        description: The newest record that is reported.
                        format: uint64
                        minimum: 0.0
                        nullable: true
                        type: integer
                      scheduled:
                        description: The end of the newest scheduled run whose failure is reported.
                        nullable: true
                        type: string
                      standing:
                        default: ""
                        description: The phase and ticket of the last halt or gate that is reported.
                        type: string
                    type: object
                  notify:
                    default:
                      error: ""
                      record: null
                      standing: ""
                    properties:
                      error:
                        default: ""
                        description: Why the latest attempt failed.
                        type: string
                      offer:
                        description: The commands that lockstep's comment on a pull request shows, or showed last.
                        nullable: true
                        properties:
                          answer:
                            default: ""
                            description: What became of the last command.
                            type: string
                          heard:
                            default: 0
                            description: The newest comment that has been dealt with.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          key:
                            default: ""
                            description: Stands for the gate or the failure. Empty while none is showing.
                            type: string
                          request:
                            default: ""
                            description: The request that it was turned into.
                            type: string
                          since:
                            default: "1970-01-01T00:00:00Z"
                            description: Since when it has been showing, by the forge's clock.
                            type: string
                        type: object
                      record:
                        description: The newest record that is reported.
                        format: uint64
                        minimum: 0.0
                        nullable: true
                        type: integer
                      scheduled:
                        description: The end of the newest scheduled run whose failure is reported.
                        nullable: true
                        type: string
                      standing:
                        default: ""
                        description: The phase and ticket of the last halt or gate that is reported.
                        type: string
                    type: object
                type: object
              requests:
                additionalProperties:
                  properties:
                    intervention:
                      description: Something that a person asked for.
                      properties:
                        action:
                          enum:
                          - approve
                          - retry
                          - skip
                          - cancel
                          - expedite
                          - suspend
                          - resume
                          - start
                          type: string
                        at:
                          description: A moment, in RFC 3339.
                          type: string
                        by:
                          description: The caller's cluster identity.
                          type: string
                        operations:
                          description: What `resume --at` does with the operations on its way.
                          enum:
                          - Run
                          - Skip
                          - null
                          nullable: true
                          type: string
                        reason:
                          type: string
                        rev:
                          description: The commit that `expedite`, `resume --at` or `sync --from` names.
                          nullable: true
                          type: string
                        withEarlier:
                          description: Lets `expedite` take along what earlier commits changed in the same objects.
                          type: boolean
                      required:
                      - action
                      - at
                      - by
                      type: object
                    onBehalfOf:
                      description: The person on a forge for whom the user in `intervention.by` asks.
                      nullable: true
                      type: string
                    ticket:
                      description: The status's ticket when the request was made.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - intervention
                  - ticket
                  type: object
                description: Interventions that the writer has not taken up yet. The command line adds them.
                type: object
              retryingSince:
                description: Since when something that the queue needs has been away.
                nullable: true
                type: string
              schedules:
                default: []
                description: Its OpsSchedules, up to 50, those that fail first.
                items:
                  properties:
                    lastSuccessfulTime:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: What that run does, or why a slot that is due waits.
                      type: string
                    name:
                      default: ""
                      description: Its namespace and name.
                      type: string
                    nextScheduleTime:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    running:
                      description: The slot whose run is under way.
                      nullable: true
                      type: string
                    runs:
                      default: []
                      description: The latest runs, newest first.
                      items:
                        properties:
                          finishedAt:
                            description: A moment, in RFC 3339.
                            type: string
                          log:
                            description: The end of its output. Only the newest run keeps it.
                            items:
                              type: string
                            type: array
                          message:
                            type: string
                          phase:
                            description: A slot that was missed is Skipped.
                            enum:
                            - Pending
                            - Running
                            - Succeed
                            - Failed
                            - Aborted
                            - Cancelled
                            - Skipped
                            type: string
                          slot:
                            description: A moment, in RFC 3339.
                            type: string
                        required:
                        - finishedAt
                        - phase
                        - slot
                        type: object
                      type: array
                  type: object
                type: array
              steps:
                default: []
                description: The open commit's steps.
                items:
                  properties:
                    detail:
                      type: string
                    finishedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    log:
                      description: "What the step did, a line each: batches, or actions and the end of their output."
                      items:
                        type: string
                      type: array
                    pods:
                      description: The members of a rollout, as last seen.
                      items:
                        properties:
                          batch:
                            description: The batch that updated it. None while it runs an earlier version.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          name:
                            type: string
                          ready:
                            type: boolean
                          role:
                            type: string
                          version:
                            description: The tag of its first image, or its module's version.
                            type: string
                        required:
                        - name
                        - ready
                        - version
                        type: object
                      type: array
                    startedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    state:
                      enum:
                      - Pending
                      - Running
                      - Done
                      - Failed
                      - Skipped
                      type: string
                    title:
                      type: string
                  required:
                  - state
                  - title
                  type: object
                type: array
              stuck:
                default: []
                description: Objects that have broken down since their commit, with the cause.
                items:
                  type: string
                type: array
              ticket:
                default: 0
                description: >-
                  Changes whenever a halt or a gate ends, so that a request meant for one cannot
                  act on the next.
                format: uint64
                minimum: 0.0
                type: integer
              warnings:
                default: []
                description: What is wrong, but holds up no commit.
                items:
                  type: string
                type: array
              waysOn:
                default: []
                description: The commands that go on from here.
                items:
                  properties:
                    action:
                      enum:
                      - approve
                      - retry
                      - skip
                      - cancel
                      - expedite
                      - suspend
                      - resume
                      - start
                      type: string
                    command:
                      type: string
                    commit:
                      description: The commit that it acts on.
                      nullable: true
                      type: string
                    effect:
                      type: string
                    member:
                      description: "In a set's status: the member that it acts on, if not on the set."
                      nullable: true
                      type: string
                    ticket:
                      description: The ticket of the GitSync or the set that it acts on.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - action
                  - command
                  - effect
                  type: object
                type: array
            type: object
        required:
        - spec
        title: GitSync
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 655d2aa117
  labels:
    app.kubernetes.io/part-of: lockstep
  name: gitsyncsets.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: GitSyncSet
    plural: gitsyncsets
    singular: gitsyncset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: GitSyncs from one template, which take each commit stage by stage
        properties:
          metadata:
            properties:
              name:
                maxLength: 59
                type: string
            type: object
          spec:
            properties:
              applicationSet:
                description: >-
                  Set if it stands for an ApplicationSet, whose template is an Application's. Its
                  parent writes this.
                nullable: true
                properties:
                  goTemplate:
                    default: false
                    type: boolean
                  heritage:
                    description: The spec that each member starts from.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  missingKeyIsError:
                    default: false
                    type: boolean
                  namespace:
                    default: ""
                    description: The namespace of the ApplicationSet.
                    type: string
                  templatePatch:
                    type: string
                type: object
              generators:
                description: >-
                  Each is a list, git, clusters, matrix or merge, and gives the values of some
                  members.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              serviceAccountName:
                description: "The ServiceAccount that generators and checks read with. Default outside the daemon's namespace: `default`."
                nullable: true
                type: string
              stages:
                description: >-
                  A member is in the first that selects it. With none, no member waits for
                  another.
                items:
                  properties:
                    checks:
                      description: Metrics that must stay within their bounds for that time.
                      items:
                        properties:
                          count:
                            description: "How many measurements have to be within the bounds. Default: 5."
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          failureLimit:
                            description: "How many may be outside them. Default: 0."
                            format: uint32
                            minimum: 0.0
                            type: integer
                          intervalSeconds:
                            description: "Seconds before the first measurement, and between two. Default: 30."
                            format: uint64
                            minimum: 0.0
                            nullable: true
                            type: integer
                          max:
                            description: No series may be above this.
                            format: double
                            nullable: true
                            type: number
                          min:
                            description: No series may be below this.
                            format: double
                            nullable: true
                            type: number
                          name:
                            description: What the status and the record call it.
                            type: string
                          prometheus:
                            description: Where to ask, and what.
                            properties:
                              query:
                                description: PromQL, as a Go template.
                                type: string
                              secretRef:
                                description: >-
                                  A Secret with a `token`, or a `username` and a `password`, and perhaps a
                                  `ca.crt`. It goes with `url`.
                                nullable: true
                                properties:
                                  name:
                                    description: The Secret's name.
                                    type: string
                                  namespace:
                                    description: "Default: that of the object which names it. The GitSync needs the right to read it."
                                    nullable: true
                                    type: string
                                required:
                                - name
                                type: object
                              service:
                                description: Reached through the API server.
                                nullable: true
                                properties:
                                  name:
                                    description: The Service's name.
                                    type: string
                                  namespace:
                                    description: The Service's namespace.
                                    type: string
                                  port:
                                    description: The Service's port.
                                    format: uint16
                                    maximum: 65535.0
                                    minimum: 0.0
                                    type: integer
                                required:
                                - name
                                - namespace
                                - port
                                type: object
                              url:
                                description: The address of a Prometheus that the daemon can reach.
                                type: string
                            required:
                            - query
                            type: object
                        required:
                        - name
                        - prometheus
                        type: object
                      type: array
                    maxUpdate:
                      description: >-
                        The most members in one batch, as a number or a percentage that is rounded
                        down. With 0, each commit waits for `approve`.
                      nullable: true
                      x-kubernetes-int-or-string: true
                    name:
                      description: What the status and the records call it.
                      type: string
                    operationStrategy:
                      description: Splits its members into batches, in the order of their names.
                      properties:
                        batchCount:
                          description: "How many batches of even size. Default: 1."
                          format: int32
                          type: integer
                        batches:
                          description: "Instead of `batchCount`: how many members are updated after each batch."
                          items:
                            x-kubernetes-int-or-string: true
                          type: array
                        grayTimeBetweenBatchSeconds:
                          description: Seconds to wait after a batch that has no gate.
                          format: uint64
                          minimum: 0.0
                          type: integer
                        needConfirm:
                          description: Puts a gate after each batch but the last.
                          type: boolean
                        useBeta:
                          description: Puts a gated batch of one first.
                          type: boolean
                      type: object
                    progressDeadlineSeconds:
                      description: "Seconds that a check may have no value. Default: 600."
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    selector:
                      description: An empty one selects all that are left.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    soakSeconds:
                      description: >-
                        Seconds that each batch has to stay healthy with a commit before the next gets
                        it.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - name
                  - selector
                  type: object
                type: array
              template:
                description: The `metadata` and `spec` of a GitSync. Each text in it is a Go template.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - generators
            - template
            type: object
          status:
            description: "Written whole by merge patch, so empty fields are serialised too: they clear what was there."
            nullable: true
            properties:
              appliedCommit:
                nullable: true
                type: string
              conditions:
                default: []
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: A moment, in RFC 3339.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              drift:
                default: []
                description: Objects that differ from Git and are not repaired, with the reason.
                items:
                  type: string
                type: array
              fleet:
                description: Of a set.
                nullable: true
                properties:
                  base:
                    nullable: true
                    type: string
                  batches:
                    default: []
                    items:
                      properties:
                        batch:
                          default: 0
                          description: From 1, of `batches` in the stage.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        batches:
                          default: 0
                          format: uint32
                          minimum: 0.0
                          type: integer
                        cleared:
                          description: The last commit that they may apply.
                          nullable: true
                          type: string
                        doubt:
                          description: The commit at the first sign of trouble, until the batch has passed again.
                          nullable: true
                          type: string
                        haltedAt:
                          description: The commit that has halted it, or one of its members.
                          nullable: true
                          type: string
                        members:
                          default: []
                          items:
                            type: string
                          type: array
                        passed:
                          description: The last that they have let go on.
                          nullable: true
                          type: string
                        stage:
                          default: ""
                          description: Empty in a set with no stages.
                          type: string
                        waitsFor:
                          default: ""
                          type: string
                      type: object
                    type: array
                  isMoving:
                    default: false
                    description: Whether anything goes on with no person's help.
                    type: boolean
                  requiredFixes:
                    default: []
                    description: The fixes that are still on their way, of all commits after `base`.
                    items:
                      description: The commits from `first` to `last` may only be applied together with `fix`.
                      properties:
                        cause:
                          enum:
                          - Revert
                          - Trailer
                          - Correction
                          - Expedite
                          - Confirmation
                          - Stage
                          type: string
                        first:
                          type: string
                        fix:
                          type: string
                        last:
                          type: string
                      required:
                      - cause
                      - first
                      - fix
                      - last
                      type: object
                    type: array
                  suspended:
                    description: Something that a person asked for.
                    nullable: true
                    properties:
                      action:
                        enum:
                        - approve
                        - retry
                        - skip
                        - cancel
                        - expedite
                        - suspend
                        - resume
                        - start
                        type: string
                      at:
                        description: A moment, in RFC 3339.
                        type: string
                      by:
                        description: The caller's cluster identity.
                        type: string
                      operations:
                        description: What `resume --at` does with the operations on its way.
                        enum:
                        - Run
                        - Skip
                        - null
                        nullable: true
                        type: string
                      reason:
                        type: string
                      rev:
                        description: The commit that `expedite`, `resume --at` or `sync --from` names.
                        nullable: true
                        type: string
                      withEarlier:
                        description: Lets `expedite` take along what earlier commits changed in the same objects.
                        type: boolean
                    required:
                    - action
                    - at
                    - by
                    type: object
                type: object
              holder:
                default: ""
                description: The Lease of the process that writes.
                type: string
              member:
                description: Of a member of a set with stages.
                nullable: true
                properties:
                  begun:
                    description: The commit of its first sync, while that is open.
                    nullable: true
                    type: string
                  cause:
                    default: ""
                    description: Why it is not healthy.
                    type: string
                  changed:
                    description: The last that wrote something.
                    nullable: true
                    type: string
                  doubt:
                    description: The doubt of its batch, as it last heard of it.
                    nullable: true
                    type: string
                  doubtBase:
                    description: >-
                      How far back its set was looking then. The commits from there to the doubt are
                      the suspects.
                    nullable: true
                    type: string
                  givenUp:
                    description: The last that a person skipped a part of, or jumped to.
                    nullable: true
                    type: string
                  hasNewSettings:
                    default: false
                    description: Its spec renders otherwise than the one that its commit was applied with.
                    type: boolean
                  health:
                    default: Unknown
                    enum:
                    - Healthy
                    - Unreachable
                    - Unknown
                    - Unwell
                    - Halted
                    type: string
                  healthySince:
                    description: A moment, in RFC 3339.
                    nullable: true
                    type: string
                  reached:
                    description: The last commit that it has applied, or that changes nothing in it.
                    nullable: true
                    type: string
                  requiredFixes:
                    default: []
                    description: The latest fixes that it needed.
                    items:
                      description: The commits from `first` to `last` may only be applied together with `fix`.
                      properties:
                        cause:
                          enum:
                          - Revert
                          - Trailer
                          - Correction
                          - Expedite
                          - Confirmation
                          - Stage
                          type: string
                        first:
                          type: string
                        fix:
                          type: string
                        last:
                          type: string
                      required:
                      - cause
                      - first
                      - fix
                      - last
                      type: object
                    type: array
                  restsAt:
                    description: The clearance under which it can do nothing more. None while it works.
                    nullable: true
                    type: string
                type: object
              message:
                default: ""
                type: string
              noted:
                default: 0
                description: That of the newest record in the notes.
                format: uint64
                minimum: 0.0
                type: integer
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              observedRefresh:
                description: The value of `lockstep.dev/refresh` that this status takes into account.
                nullable: true
                type: string
              openCommit:
                description: The commit that is being applied, or that the queue is halted on.
                nullable: true
                type: string
              phase:
                default: Applying
                enum:
                - Synced
                - Applying
                - Waiting
                - Halted
                - Suspended
                type: string
              pins:
                default: []
                description: What takes its content from another commit.
                items:
                  type: string
                type: array
              problems:
                default: []
                items:
                  description: Why a commit cannot go on.
                  properties:
                    chain:
                      description: The GitSyncs that lead to it, if it is in a child.
                      nullable: true
                      type: string
                    field:
                      nullable: true
                      type: string
                    file:
                      nullable: true
                      type: string
                    hint:
                      description: What to do about it.
                      type: string
                    line:
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      type: string
                    object:
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              queue:
                default: []
                description: The first of them.
                items:
                  properties:
                    author:
                      default: ""
                      type: string
                    commit:
                      type: string
                    committedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    subject:
                      type: string
                  required:
                  - commit
                  - subject
                  type: object
                type: array
              queued:
                default: 0
                description: How many commits wait, the open one included.
                format: uint
                minimum: 0.0
                type: integer
              records:
                default: 0
                description: The sequence number of the newest CommitRecord.
                format: uint64
                minimum: 0.0
                type: integer
              refusals:
                default: []
                description: The latest requests that the writer turned down.
                items:
                  properties:
                    message:
                      type: string
                    request:
                      type: string
                  required:
                  - message
                  - request
                  type: object
                type: array
              reports:
                description: How far the reports to the outside have come. Each is written by its own task.
                properties:
                  forge:
                    default:
                      error: ""
                      record: null
                      standing: ""
                    properties:
                      error:
                        default: ""
                        description: Why the latest attempt failed.
                        type: string
                      offer:
                        description: The commands that lockstep's comment on a pull request shows, or showed last.
                        nullable: true
                        properties:
                          answer:
                            default: ""
                            description: What became of the last command.
                            type: string
                          heard:
                            default: 0
                            description: The newest comment that has been dealt with.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          key:
                            default: ""
                            description: Stands for the gate or the failure. Empty while none is showing.
                            type: string
                          request:
                            default: ""
                            description: The request that it was turned into.
                            type: string
                          since:
                            default: "1970-01-01T00:00:00Z"
                            description: Since when it has been showing, by the forge's clock.
                            type: string
                        type: object
                      record:
                        description: The newest record that is reported.
                        format: uint64
                        minimum: 0.0
                        nullable: true
                        type: integer
                      scheduled:
                        description: The end of the newest scheduled run whose failure is reported.
                        nullable: true
                        type: string
                      standing:
                        default: ""
                        description: The phase and ticket of the last halt or gate that is reported.
                        type: string
                    type: object
                  notify:
                    default:
                      error: ""
                      record: null
                      standing: ""
                    properties:
                      error:
                        default: ""
                        description: Why the latest attempt failed.
                        type: string
                      offer:
                        description: The commands that lockstep's comment on a pull request shows, or showed last.
                        nullable: true
                        properties:
                          answer:
                            default: ""
                            description: What became of the last command.
                            type: string
                          heard:
                            default: 0
                            description: The newest comment that has been dealt with.
                            format: uint64
                            minimum: 0.0
                            type: integer
                          key:
                            default: ""
                            description: Stands for the gate or the failure. Empty while none is showing.
                            type: string
                          request:
                            default: ""
                            description: The request that it was turned into.
                            type: string
                          since:
                            default: "1970-01-01T00:00:00Z"
                            description: Since when it has been showing, by the forge's clock.
                            type: string
                        type: object
                      record:
                        description: The newest record that is reported.
                        format: uint64
                        minimum: 0.0
                        nullable: true
                        type: integer
                      scheduled:
                        description: The end of the newest scheduled run whose failure is reported.
                        nullable: true
                        type: string
                      standing:
                        default: ""
                        description: The phase and ticket of the last halt or gate that is reported.
                        type: string
                    type: object
                type: object
              requests:
                additionalProperties:
                  properties:
                    intervention:
                      description: Something that a person asked for.
                      properties:
                        action:
                          enum:
                          - approve
                          - retry
                          - skip
                          - cancel
                          - expedite
                          - suspend
                          - resume
                          - start
                          type: string
                        at:
                          description: A moment, in RFC 3339.
                          type: string
                        by:
                          description: The caller's cluster identity.
                          type: string
                        operations:
                          description: What `resume --at` does with the operations on its way.
                          enum:
                          - Run
                          - Skip
                          - null
                          nullable: true
                          type: string
                        reason:
                          type: string
                        rev:
                          description: The commit that `expedite`, `resume --at` or `sync --from` names.
                          nullable: true
                          type: string
                        withEarlier:
                          description: Lets `expedite` take along what earlier commits changed in the same objects.
                          type: boolean
                      required:
                      - action
                      - at
                      - by
                      type: object
                    onBehalfOf:
                      description: The person on a forge for whom the user in `intervention.by` asks.
                      nullable: true
                      type: string
                    ticket:
                      description: The status's ticket when the request was made.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - intervention
                  - ticket
                  type: object
                description: Interventions that the writer has not taken up yet. The command line adds them.
                type: object
              retryingSince:
                description: Since when something that the queue needs has been away.
                nullable: true
                type: string
              schedules:
                default: []
                description: Its OpsSchedules, up to 50, those that fail first.
                items:
                  properties:
                    lastSuccessfulTime:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    message:
                      default: ""
                      description: What that run does, or why a slot that is due waits.
                      type: string
                    name:
                      default: ""
                      description: Its namespace and name.
                      type: string
                    nextScheduleTime:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    running:
                      description: The slot whose run is under way.
                      nullable: true
                      type: string
                    runs:
                      default: []
                      description: The latest runs, newest first.
                      items:
                        properties:
                          finishedAt:
                            description: A moment, in RFC 3339.
                            type: string
                          log:
                            description: The end of its output. Only the newest run keeps it.
                            items:
                              type: string
                            type: array
                          message:
                            type: string
                          phase:
                            description: A slot that was missed is Skipped.
                            enum:
                            - Pending
                            - Running
                            - Succeed
                            - Failed
                            - Aborted
                            - Cancelled
                            - Skipped
                            type: string
                          slot:
                            description: A moment, in RFC 3339.
                            type: string
                        required:
                        - finishedAt
                        - phase
                        - slot
                        type: object
                      type: array
                  type: object
                type: array
              steps:
                default: []
                description: The open commit's steps.
                items:
                  properties:
                    detail:
                      type: string
                    finishedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    log:
                      description: "What the step did, a line each: batches, or actions and the end of their output."
                      items:
                        type: string
                      type: array
                    pods:
                      description: The members of a rollout, as last seen.
                      items:
                        properties:
                          batch:
                            description: The batch that updated it. None while it runs an earlier version.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          name:
                            type: string
                          ready:
                            type: boolean
                          role:
                            type: string
                          version:
                            description: The tag of its first image, or its module's version.
                            type: string
                        required:
                        - name
                        - ready
                        - version
                        type: object
                      type: array
                    startedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    state:
                      enum:
                      - Pending
                      - Running
                      - Done
                      - Failed
                      - Skipped
                      type: string
                    title:
                      type: string
                  required:
                  - state
                  - title
                  type: object
                type: array
              stuck:
                default: []
                description: Objects that have broken down since their commit, with the cause.
                items:
                  type: string
                type: array
              ticket:
                default: 0
                description: >-
                  Changes whenever a halt or a gate ends, so that a request meant for one cannot
                  act on the next.
                format: uint64
                minimum: 0.0
                type: integer
              warnings:
                default: []
                description: What is wrong, but holds up no commit.
                items:
                  type: string
                type: array
              waysOn:
                default: []
                description: The commands that go on from here.
                items:
                  properties:
                    action:
                      enum:
                      - approve
                      - retry
                      - skip
                      - cancel
                      - expedite
                      - suspend
                      - resume
                      - start
                      type: string
                    command:
                      type: string
                    commit:
                      description: The commit that it acts on.
                      nullable: true
                      type: string
                    effect:
                      type: string
                    member:
                      description: "In a set's status: the member that it acts on, if not on the set."
                      nullable: true
                      type: string
                    ticket:
                      description: The ticket of the GitSync or the set that it acts on.
                      format: uint64
                      minimum: 0.0
                      type: integer
                  required:
                  - action
                  - command
                  - effect
                  type: object
                type: array
            type: object
        required:
        - spec
        title: GitSyncSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 af74a2bb87
  labels:
    app.kubernetes.io/part-of: lockstep
  name: commitrecords.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: CommitRecord
    plural: commitrecords
    singular: commitrecord
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.outcome
      name: Outcome
      type: string
    - jsonPath: .spec.commit
      name: Commit
      type: string
    - jsonPath: .spec.subject
      name: Subject
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What happened to one commit
        properties:
          spec:
            description: One link of a GitSync's hash chain.
            properties:
              author:
                type: string
              changes:
                items:
                  properties:
                    action:
                      enum:
                      - Create
                      - Update
                      - Delete
                      type: string
                    by:
                      description: >-
                        In a repair, the field managers that had made the change. Kubernetes names none
                        for a deletion.
                      type: string
                    diff:
                      description: A unified diff with Secret values masked.
                      type: string
                    file:
                      type: string
                    images:
                      description: The images that a ComponentVersion sets, old and new.
                      items:
                        type: string
                      type: array
                    object:
                      type: string
                  required:
                  - action
                  - file
                  - object
                  type: object
                type: array
              charts:
                description: The packed charts that it brought, each with its version and digest.
                items:
                  type: string
                type: array
              commit:
                type: string
              committedAt:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              finishedAt:
                description: A moment, in RFC 3339.
                type: string
              format:
                format: uint32
                minimum: 0.0
                type: integer
              gitSync:
                type: string
              hash:
                description: SHA-256 of this spec as compact JSON with sorted keys, without this field.
                type: string
              interventions:
                items:
                  description: Something that a person asked for.
                  properties:
                    action:
                      enum:
                      - approve
                      - retry
                      - skip
                      - cancel
                      - expedite
                      - suspend
                      - resume
                      - start
                      type: string
                    at:
                      description: A moment, in RFC 3339.
                      type: string
                    by:
                      description: The caller's cluster identity.
                      type: string
                    operations:
                      description: What `resume --at` does with the operations on its way.
                      enum:
                      - Run
                      - Skip
                      - null
                      nullable: true
                      type: string
                    reason:
                      type: string
                    rev:
                      description: The commit that `expedite`, `resume --at` or `sync --from` names.
                      nullable: true
                      type: string
                    withEarlier:
                      description: Lets `expedite` take along what earlier commits changed in the same objects.
                      type: boolean
                  required:
                  - action
                  - at
                  - by
                  type: object
                type: array
              movedUp:
                description: Fixes that moved up into this commit, and where this one did.
                items:
                  description: A later commit whose content went into an earlier one.
                  properties:
                    cause:
                      enum:
                      - Revert
                      - Trailer
                      - Correction
                      - Expedite
                      - Confirmation
                      - Stage
                      type: string
                    commit:
                      type: string
                    into:
                      type: string
                    what:
                      description: The objects and files that moved.
                      type: string
                  required:
                  - cause
                  - commit
                  - into
                  - what
                  type: object
                type: array
              omittedChanges:
                description: How many more changes there were than a record has room for.
                format: uint
                minimum: 0.0
                type: integer
              outcome:
                enum:
                - Applied
                - Rejected
                - Failed
                - Skipped
                - Suspended
                - Resumed
                - Repaired
                - Passed
                - Cancelled
                type: string
              previous:
                description: The hash of the record before; empty in the first.
                type: string
              problems:
                items:
                  description: Why a commit cannot go on.
                  properties:
                    chain:
                      description: The GitSyncs that lead to it, if it is in a child.
                      nullable: true
                      type: string
                    field:
                      nullable: true
                      type: string
                    file:
                      nullable: true
                      type: string
                    hint:
                      description: What to do about it.
                      type: string
                    line:
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    message:
                      type: string
                    object:
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              pullRequest:
                description: The pull request that brought a commit.
                nullable: true
                properties:
                  author:
                    type: string
                  number:
                    format: uint64
                    minimum: 0.0
                    type: integer
                  reviewers:
                    description: Those who approved it as it was merged, without its author.
                    items:
                      type: string
                    type: array
                  url:
                    type: string
                required:
                - author
                - number
                - url
                type: object
              sequence:
                format: uint64
                minimum: 0.0
                type: integer
              signer:
                description: The name and fingerprint of the allowed key that signed the commit.
                type: string
              startedAt:
                description: A moment, in RFC 3339.
                type: string
              steps:
                items:
                  properties:
                    detail:
                      type: string
                    finishedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    log:
                      description: "What the step did, a line each: batches, or actions and the end of their output."
                      items:
                        type: string
                      type: array
                    pods:
                      description: The members of a rollout, as last seen.
                      items:
                        properties:
                          batch:
                            description: The batch that updated it. None while it runs an earlier version.
                            format: uint32
                            minimum: 0.0
                            nullable: true
                            type: integer
                          name:
                            type: string
                          ready:
                            type: boolean
                          role:
                            type: string
                          version:
                            description: The tag of its first image, or its module's version.
                            type: string
                        required:
                        - name
                        - ready
                        - version
                        type: object
                      type: array
                    startedAt:
                      description: A moment, in RFC 3339.
                      nullable: true
                      type: string
                    state:
                      enum:
                      - Pending
                      - Running
                      - Done
                      - Failed
                      - Skipped
                      type: string
                    title:
                      type: string
                  required:
                  - state
                  - title
                  type: object
                type: array
              subject:
                type: string
              warnings:
                items:
                  type: string
                type: array
            required:
            - author
            - commit
            - finishedAt
            - format
            - gitSync
            - hash
            - outcome
            - previous
            - sequence
            - startedAt
            - subject
            type: object
        required:
        - spec
        title: CommitRecord
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 73be95faf4
  labels:
    app.kubernetes.io/part-of: lockstep
  name: ledgers.lockstep.dev
spec:
  group: lockstep.dev
  names:
    kind: Ledger
    plural: ledgers
    singular: ledger
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.operation.name
      name: Operation
      type: string
    - jsonPath: .spec.operation.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: lockstep's own state. Do not edit or delete it
        properties:
          spec:
            description: "A piece of lockstep's own state: a queue's head, a page of its inventory, or the memory of an operation."
            properties:
              data:
                description: "A head or a page: JSON, gzipped, in base64."
                type: string
              format:
                format: uint32
                minimum: 0.0
                type: integer
              operation:
                description: An operation that has started, or that a person skipped.
                nullable: true
                properties:
                  at:
                    description: A moment, in RFC 3339.
                    type: string
                  commit:
                    type: string
                  gitSync:
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  run:
                    description: Names the run that claimed the operation.
                    type: string
                  state:
                    enum:
                    - Started
                    - Succeeded
                    - Failed
                    - Skipped
                    type: string
                required:
                - at
                - commit
                - gitSync
                - name
                - namespace
                - run
                - state
                type: object
            required:
            - format
            type: object
        required:
        - spec
        title: Ledger
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 68e399ca49
  labels:
    app.kubernetes.io/part-of: lockstep
  name: opsdefinitions.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: OpsDefinition
    plural: opsdefinitions
    singular: opsdefinition
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.actions[0].name
      name: First action
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A reusable operation
        properties:
          spec:
            description: "A reusable operation: its parameters, preconditions and actions."
            properties:
              actions:
                description: The work to do, in order.
                items:
                  description: >-
                    One step of an operation. It has exactly one of `workload`, `exec` and
                    `resourceModifier`.
                  properties:
                    exec:
                      description: Runs a command in a pod of the component.
                      nullable: true
                      properties:
                        backoffLimit:
                          description: How many times a failure is tried again.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        command:
                          description: The program and its arguments.
                          items:
                            type: string
                          type: array
                        containerName:
                          description: "Default: the first container."
                          type: string
                        podInfoExtractorName:
                          description: "Default: any one pod, a ready one if there is one."
                          type: string
                      required:
                      - command
                      type: object
                    failurePolicy:
                      description: Whether the operation goes on if this action fails.
                      enum:
                      - Fail
                      - Ignore
                      type: string
                    name:
                      description: What the status and the record call it.
                      type: string
                    parameters:
                      description: "The parameters that the action receives. Default: all."
                      items:
                        type: string
                      nullable: true
                      type: array
                    resourceModifier:
                      description: Patches an object, and waits for the result.
                      nullable: true
                      properties:
                        completionProbe:
                          description: How to tell that the change has taken effect.
                          nullable: true
                          properties:
                            initialDelaySeconds:
                              description: "Default: 5."
                              format: uint64
                              minimum: 0.0
                              nullable: true
                              type: integer
                            matchExpressions:
                              description: Templates that are tried on the object.
                              properties:
                                failure:
                                  description: It has failed once this gives `true`.
                                  type: string
                                success:
                                  description: The action has succeeded once this gives `true`.
                                  type: string
                              required:
                              - success
                              type: object
                            periodSeconds:
                              description: "Default: 5."
                              format: uint64
                              minimum: 0.0
                              nullable: true
                              type: integer
                            timeoutSeconds:
                              description: "Default: 60."
                              format: uint64
                              minimum: 0.0
                              nullable: true
                              type: integer
                          required:
                          - matchExpressions
                          type: object
                        jsonPatches:
                          description: The changes, as a JSON Patch.
                          items:
                            properties:
                              op:
                                description: What to do at the path.
                                enum:
                                - add
                                - remove
                                - replace
                                type: string
                              path:
                                description: A JSON Pointer.
                                type: string
                              value:
                                description: The value to write.
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - op
                            - path
                            type: object
                          type: array
                        resource:
                          description: The object to patch.
                          properties:
                            apiGroup:
                              description: The object's API group.
                              type: string
                            kind:
                              description: The object's kind.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                      required:
                      - jsonPatches
                      - resource
                      type: object
                    workload:
                      description: Runs a Job or a Pod.
                      nullable: true
                      properties:
                        backoffLimit:
                          description: How many times a failure is tried again.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        podInfoExtractorName:
                          description: The extractor that picks the pods which it is about.
                          type: string
                        podSpec:
                          description: The pod to run, as in a Job's template.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type:
                          description: What is made to run it.
                          enum:
                          - Job
                          - Pod
                          type: string
                      required:
                      - podSpec
                      - type
                      type: object
                  required:
                  - name
                  type: object
                type: array
              componentInfos:
                description: What the actions need to know of each kind of component.
                items:
                  properties:
                    accountName:
                      description: The account whose name and password the actions get.
                      type: string
                    componentDefinitionName:
                      description: A name, a prefix or a regular expression.
                      type: string
                    imageMappings:
                      description: Other images for the actions, by the version of the database.
                      items:
                        properties:
                          images:
                            additionalProperties:
                              type: string
                            description: Images by container name.
                            type: object
                          serviceVersions:
                            description: The versions that it is for.
                            items:
                              type: string
                            type: array
                        required:
                        - images
                        - serviceVersions
                        type: object
                      type: array
                    serviceName:
                      description: The Service whose address the actions get.
                      type: string
                  required:
                  - componentDefinitionName
                  type: object
                type: array
              parametersSchema:
                description: The parameters that a request may give.
                nullable: true
                properties:
                  openAPIV3Schema:
                    description: An OpenAPI schema of an object, with a property for each parameter.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - openAPIV3Schema
                type: object
              podInfoExtractors:
                description: Ways to choose target pods and to take variables from them.
                items:
                  properties:
                    env:
                      description: Variables for the action, with values from the picked pod.
                      items:
                        properties:
                          name:
                            description: The variable's name.
                            type: string
                          optional:
                            description: Leaves the variable out, instead of failing, where the pod lacks it.
                            type: boolean
                          valueFrom:
                            description: Where its value comes from.
                            properties:
                              envRef:
                                description: A variable of one of the pod's containers.
                                nullable: true
                                properties:
                                  envName:
                                    description: The name of that variable.
                                    type: string
                                  targetContainerName:
                                    description: "Default: the first container."
                                    type: string
                                required:
                                - envName
                                type: object
                              fieldPath:
                                description: A field of the pod.
                                nullable: true
                                properties:
                                  fieldPath:
                                    description: A JSONPath into the pod, such as `.status.podIP`.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                            type: object
                        required:
                        - name
                        - valueFrom
                        type: object
                      type: array
                    name:
                      description: What an action calls it.
                      type: string
                    podSelector:
                      description: Which of the component's pods it picks.
                      properties:
                        availability:
                          description: Whether a pod has to be ready.
                          enum:
                          - Available
                          - PreferredAvailable
                          - None
                          type: string
                        multiPodSelectionPolicy:
                          description: Whether the action is for one of the pods that match, or for each.
                          enum:
                          - Any
                          - All
                          type: string
                        role:
                          description: Only pods with this value of the label `kubeblocks.io/role`.
                          type: string
                      type: object
                    volumeMounts:
                      description: >-
                        Volumes of the target pod to mount into a workload action, which then runs on
                        the same node.
                      items:
                        properties:
                          mountPath:
                            description: Where the action sees it.
                            type: string
                          name:
                            description: The name of the picked pod's volume.
                            type: string
                          readOnly:
                            description: Keeps the action from writing to it.
                            type: boolean
                          subPath:
                            description: Only this folder of the volume.
                            type: string
                        required:
                        - mountPath
                        - name
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                type: array
              preConditions:
                description: What must hold before the first action starts.
                items:
                  properties:
                    rule:
                      description: The condition.
                      properties:
                        expression:
                          description: >-
                            A Go template over `.cluster`, `.component` and `.parameters`. It passes only
                            on `true`.
                          type: string
                        message:
                          description: What is shown while it does not hold.
                          type: string
                      required:
                      - expression
                      type: object
                  required:
                  - rule
                  type: object
                type: array
            required:
            - actions
            type: object
        required:
        - spec
        title: OpsDefinition
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 37eb0c0b18
  labels:
    app.kubernetes.io/part-of: lockstep
  name: opsrequests.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: OpsRequest
    plural: opsrequests
    singular: opsrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.summary
      name: Actions
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One run of an operation
        properties:
          spec:
            description: One run of an operation, in the first commit that holds it.
            properties:
              clusterName:
                description: The pods' `app.kubernetes.io/instance` label.
                type: string
              custom:
                description: With the type Custom, the definition to run.
                nullable: true
                properties:
                  components:
                    description: The components to run it on.
                    items:
                      properties:
                        componentName:
                          description: The pods' `app.kubernetes.io/component` label.
                          type: string
                        parameters:
                          description: The values of the definition's parameters.
                          items:
                            properties:
                              name:
                                description: The parameter's name.
                                type: string
                              value:
                                default: ""
                                description: Wins over `valueFrom` unless it is empty.
                                type: string
                              valueFrom:
                                description: Where its value is kept, if not in Git.
                                nullable: true
                                properties:
                                  configMapKeyRef:
                                    description: A key of a ConfigMap.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                  secretKeyRef:
                                    description: A key of a Secret. Its value is never shown.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        description: The object's name.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                            required:
                            - name
                            type: object
                          type: array
                      required:
                      - componentName
                      type: object
                    type: array
                  maxConcurrentComponents:
                    description: "Default, and 0: all at once."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  opsDefinitionName:
                    description: The OpsDefinition to run.
                    type: string
                  serviceAccountName:
                    description: "For workload actions. Default: the action's own, else the component's."
                    type: string
                required:
                - components
                - opsDefinitionName
                type: object
              force:
                description: Skips the preconditions.
                type: boolean
              notAfter:
                description: The request lapses unless it has started by then.
                nullable: true
                type: string
              preConditionDeadlineSeconds:
                description: "Seconds to wait for the preconditions. Default: 0, which fails at once."
                format: uint64
                minimum: 0.0
                type: integer
              restart:
                description: With the type Restart, the components to restart.
                items:
                  properties:
                    componentName:
                      description: The pods' `app.kubernetes.io/component` label.
                      type: string
                  required:
                  - componentName
                  type: object
                type: array
              switchover:
                description: With the type Switchover, the components whose primary is to move.
                items:
                  properties:
                    candidateName:
                      description: "The pod to promote. Default: any ready follower."
                      type: string
                    componentName:
                      description: The pods' `app.kubernetes.io/component` label.
                      type: string
                    instanceName:
                      description: "The pod that is expected to be the primary now. Default: whichever is."
                      type: string
                  required:
                  - componentName
                  type: object
                type: array
              timeoutSeconds:
                description: "Seconds until the work is stopped, from when the first component has passed its preconditions. Default: 0, no limit."
                format: uint64
                minimum: 0.0
                type: integer
              type:
                default: Custom
                description: What is asked for.
                enum:
                - Custom
                - Restart
                - Switchover
                type: string
            required:
            - clusterName
            type: object
          status:
            nullable: true
            properties:
              commit:
                default: ""
                type: string
              completionTimestamp:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              components:
                additionalProperties:
                  properties:
                    phase:
                      default: Pending
                      enum:
                      - Pending
                      - Processing
                      - Succeed
                      - Failed
                      type: string
                    preCheck:
                      nullable: true
                      properties:
                        message:
                          type: string
                        pass:
                          type: boolean
                      required:
                      - message
                      - pass
                      type: object
                    progressDetails:
                      default: []
                      items:
                        properties:
                          actionName:
                            default: ""
                            type: string
                          actionTasks:
                            default: []
                            items:
                              properties:
                                objectKey:
                                  default: ""
                                  type: string
                                output:
                                  default: ""
                                  description: The end of what it printed.
                                  type: string
                                retries:
                                  default: 0
                                  format: uint32
                                  minimum: 0.0
                                  type: integer
                                status:
                                  default: Pending
                                  enum:
                                  - Pending
                                  - Processing
                                  - Succeed
                                  - Failed
                                  type: string
                                targetPodName:
                                  default: ""
                                  type: string
                              type: object
                            type: array
                          endTime:
                            description: A moment, in RFC 3339.
                            nullable: true
                            type: string
                          message:
                            default: ""
                            type: string
                          startTime:
                            description: A moment, in RFC 3339.
                            nullable: true
                            type: string
                          status:
                            default: Pending
                            enum:
                            - Pending
                            - Processing
                            - Succeed
                            - Failed
                            type: string
                        type: object
                      type: array
                  type: object
                default: {}
                type: object
              conditions:
                default: []
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: A moment, in RFC 3339.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              extras:
                default: []
                description: What the last call of `/scripts/patch-extras-status.sh` passed.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              message:
                default: ""
                type: string
              phase:
                default: Pending
                enum:
                - Pending
                - Running
                - Succeed
                - Failed
                - Aborted
                - Cancelled
                - Skipped
                type: string
              progress:
                default: ""
                description: Finished actions out of all, such as `1/3`.
                type: string
              startTimestamp:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              summary:
                default: ""
                description: Each component's actions on one line.
                type: string
            type: object
        required:
        - spec
        title: OpsRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 a68c7cd9f5
  labels:
    app.kubernetes.io/part-of: lockstep
  name: opsschedules.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: OpsSchedule
    plural: opsschedules
    singular: opsschedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .status.runs[0].phase
      name: Last
      type: string
    - jsonPath: .status.lastSuccessfulTime
      name: Succeeded
      type: date
    - jsonPath: .status.nextScheduleTime
      name: Next
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An operation that runs at set times
        properties:
          spec:
            description: Runs an operation at set times, each at most once.
            properties:
              request:
                description: The spec of an OpsRequest of type Custom.
                properties:
                  clusterName:
                    description: The pods' `app.kubernetes.io/instance` label.
                    type: string
                  custom:
                    description: With the type Custom, the definition to run.
                    nullable: true
                    properties:
                      components:
                        description: The components to run it on.
                        items:
                          properties:
                            componentName:
                              description: The pods' `app.kubernetes.io/component` label.
                              type: string
                            parameters:
                              description: The values of the definition's parameters.
                              items:
                                properties:
                                  name:
                                    description: The parameter's name.
                                    type: string
                                  value:
                                    default: ""
                                    description: Wins over `valueFrom` unless it is empty.
                                    type: string
                                  valueFrom:
                                    description: Where its value is kept, if not in Git.
                                    nullable: true
                                    properties:
                                      configMapKeyRef:
                                        description: A key of a ConfigMap.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key in it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                          optional:
                                            description: Whether it may be missing.
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                      secretKeyRef:
                                        description: A key of a Secret. Its value is never shown.
                                        nullable: true
                                        properties:
                                          key:
                                            description: The key in it.
                                            type: string
                                          name:
                                            description: The object's name.
                                            type: string
                                          optional:
                                            description: Whether it may be missing.
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                    type: object
                                required:
                                - name
                                type: object
                              type: array
                          required:
                          - componentName
                          type: object
                        type: array
                      maxConcurrentComponents:
                        description: "Default, and 0: all at once."
                        nullable: true
                        x-kubernetes-int-or-string: true
                      opsDefinitionName:
                        description: The OpsDefinition to run.
                        type: string
                      serviceAccountName:
                        description: "For workload actions. Default: the action's own, else the component's."
                        type: string
                    required:
                    - components
                    - opsDefinitionName
                    type: object
                  force:
                    description: Skips the preconditions.
                    type: boolean
                  notAfter:
                    description: The request lapses unless it has started by then.
                    nullable: true
                    type: string
                  preConditionDeadlineSeconds:
                    description: "Seconds to wait for the preconditions. Default: 0, which fails at once."
                    format: uint64
                    minimum: 0.0
                    type: integer
                  restart:
                    description: With the type Restart, the components to restart.
                    items:
                      properties:
                        componentName:
                          description: The pods' `app.kubernetes.io/component` label.
                          type: string
                      required:
                      - componentName
                      type: object
                    type: array
                  switchover:
                    description: With the type Switchover, the components whose primary is to move.
                    items:
                      properties:
                        candidateName:
                          description: "The pod to promote. Default: any ready follower."
                          type: string
                        componentName:
                          description: The pods' `app.kubernetes.io/component` label.
                          type: string
                        instanceName:
                          description: "The pod that is expected to be the primary now. Default: whichever is."
                          type: string
                      required:
                      - componentName
                      type: object
                    type: array
                  timeoutSeconds:
                    description: "Seconds until the work is stopped, from when the first component has passed its preconditions. Default: 0, no limit."
                    format: uint64
                    minimum: 0.0
                    type: integer
                  type:
                    default: Custom
                    description: What is asked for.
                    enum:
                    - Custom
                    - Restart
                    - Switchover
                    type: string
                required:
                - clusterName
                type: object
              schedule:
                description: Minute, hour, day, month and weekday, as in a CronJob.
                type: string
              startingDeadlineSeconds:
                description: "A slot that could not start within this many seconds is missed. Default: no limit."
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              timeZone:
                description: "An IANA name. Default: UTC."
                nullable: true
                type: string
            required:
            - request
            - schedule
            type: object
          status:
            nullable: true
            properties:
              lastRunId:
                default: ""
                description: The run that took it.
                type: string
              lastScheduleTime:
                description: >-
                  The latest slot that was taken. It keeps a restored ledger, or another GitSync,
                  from running that again.
                nullable: true
                type: string
              lastSuccessfulTime:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              message:
                default: ""
                description: What that run does, or why a slot that is due waits.
                type: string
              name:
                default: ""
                description: Its namespace and name.
                type: string
              nextScheduleTime:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              running:
                description: The slot whose run is under way.
                nullable: true
                type: string
              runs:
                default: []
                description: The latest runs, newest first.
                items:
                  properties:
                    finishedAt:
                      description: A moment, in RFC 3339.
                      type: string
                    log:
                      description: The end of its output. Only the newest run keeps it.
                      items:
                        type: string
                      type: array
                    message:
                      type: string
                    phase:
                      description: A slot that was missed is Skipped.
                      enum:
                      - Pending
                      - Running
                      - Succeed
                      - Failed
                      - Aborted
                      - Cancelled
                      - Skipped
                      type: string
                    slot:
                      description: A moment, in RFC 3339.
                      type: string
                  required:
                  - finishedAt
                  - phase
                  - slot
                  type: object
                type: array
            type: object
        required:
        - spec
        title: OpsSchedule
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 6778d3131a
  labels:
    app.kubernetes.io/part-of: lockstep
  name: batchrollouts.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: BatchRollout
    plural: batchrollouts
    singular: batchrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workloadRef.name
      name: Workload
      type: string
    - jsonPath: .status.releaseStatus.progress
      name: Progress
      type: string
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: How a workload is rolled out in batches
        properties:
          spec:
            description: Rolls changes to a workload's pod template out in batches.
            properties:
              afterBatch:
                description: An operation that must succeed after each batch.
                nullable: true
                properties:
                  opsDefinitionName:
                    description: The OpsDefinition to run.
                    type: string
                  parameters:
                    description: The values of its parameters.
                    items:
                      properties:
                        name:
                          description: The parameter's name.
                          type: string
                        value:
                          default: ""
                          description: Wins over `valueFrom` unless it is empty.
                          type: string
                        valueFrom:
                          description: Where its value is kept, if not in Git.
                          nullable: true
                          properties:
                            configMapKeyRef:
                              description: A key of a ConfigMap.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            secretKeyRef:
                              description: A key of a Secret. Its value is never shown.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                required:
                - opsDefinitionName
                type: object
              beforeRollout:
                description: An operation that must succeed before the first batch, such as a backup.
                nullable: true
                properties:
                  opsDefinitionName:
                    description: The OpsDefinition to run.
                    type: string
                  parameters:
                    description: The values of its parameters.
                    items:
                      properties:
                        name:
                          description: The parameter's name.
                          type: string
                        value:
                          default: ""
                          description: Wins over `valueFrom` unless it is empty.
                          type: string
                        valueFrom:
                          description: Where its value is kept, if not in Git.
                          nullable: true
                          properties:
                            configMapKeyRef:
                              description: A key of a ConfigMap.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            secretKeyRef:
                              description: A key of a Secret. Its value is never shown.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  timeoutSeconds:
                    description: "Default, and 0: no limit."
                    format: uint64
                    minimum: 0.0
                    type: integer
                  unlessWithinSeconds:
                    description: >-
                      It is left out if one of that definition has succeeded on the workload within
                      this many seconds.
                    format: uint64
                    minimum: 0.0
                    type: integer
                required:
                - opsDefinitionName
                type: object
              checks:
                description: Metrics that must stay within their bounds after each batch.
                items:
                  properties:
                    count:
                      description: "How many measurements have to be within the bounds. Default: 5."
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    failureLimit:
                      description: "How many may be outside them. Default: 0."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    intervalSeconds:
                      description: "Seconds before the first measurement, and between two. Default: 30."
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    max:
                      description: No series may be above this.
                      format: double
                      nullable: true
                      type: number
                    min:
                      description: No series may be below this.
                      format: double
                      nullable: true
                      type: number
                    name:
                      description: What the status and the record call it.
                      type: string
                    prometheus:
                      description: Where to ask, and what.
                      properties:
                        query:
                          description: PromQL, as a Go template.
                          type: string
                        secretRef:
                          description: >-
                            A Secret with a `token`, or a `username` and a `password`, and perhaps a
                            `ca.crt`. It goes with `url`.
                          nullable: true
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: "Default: that of the object which names it. The GitSync needs the right to read it."
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                        service:
                          description: Reached through the API server.
                          nullable: true
                          properties:
                            name:
                              description: The Service's name.
                              type: string
                            namespace:
                              description: The Service's namespace.
                              type: string
                            port:
                              description: The Service's port.
                              format: uint16
                              maximum: 65535.0
                              minimum: 0.0
                              type: integer
                          required:
                          - name
                          - namespace
                          - port
                          type: object
                        url:
                          description: The address of a Prometheus that the daemon can reach.
                          type: string
                      required:
                      - query
                      type: object
                  required:
                  - name
                  - prometheus
                  type: object
                type: array
              confirmBatchNum:
                description: Changing this in Git to the batch just done opens that batch's gate.
                format: uint32
                minimum: 0.0
                type: integer
              onFailure:
                description: What happens to the pods that were updated when a batch fails.
                enum:
                - Halt
                - Rollback
                type: string
              operationStrategy:
                description: The sizes of the batches, and what comes between them.
                properties:
                  batchCount:
                    description: "How many batches of even size. Default: 1."
                    format: int32
                    type: integer
                  batches:
                    description: "Instead of `batchCount`: how many members are updated after each batch."
                    items:
                      x-kubernetes-int-or-string: true
                    type: array
                  grayTimeBetweenBatchSeconds:
                    description: Seconds to wait after a batch that has no gate.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  needConfirm:
                    description: Puts a gate after each batch but the last.
                    type: boolean
                  useBeta:
                    description: Puts a gated batch of one first.
                    type: boolean
                type: object
              progressDeadlineSeconds:
                description: "Seconds that one batch may take. Default: 600."
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              workloadRef:
                description: The workload whose updates go in batches.
                properties:
                  apiVersion:
                    description: It may be left out, since the kind says enough.
                    nullable: true
                    type: string
                  kind:
                    description: The workload's kind.
                    enum:
                    - StatefulSet
                    - Deployment
                    type: string
                  name:
                    description: The workload's name, in the same namespace.
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - workloadRef
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: A moment, in RFC 3339.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              releaseStatus:
                default:
                  currentBatch: 0
                  lastTransitionTime: null
                  progress: Executing
                  realBatchCount: 0
                properties:
                  currentBatch:
                    default: 0
                    description: >-
                      The batch under way or at whose gate the rollout waits; one past the last when
                      it is complete.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  lastTransitionTime:
                    description: A moment, in RFC 3339.
                    nullable: true
                    type: string
                  progress:
                    default: Executing
                    enum:
                    - Executing
                    - WaitingForConfirmation
                    - Completed
                    - Failed
                    - RollingBack
                    - RolledBack
                    type: string
                  realBatchCount:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              replicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              updatedReadyReplicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              updatedReplicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: BatchRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 1728ef414c
  labels:
    app.kubernetes.io/part-of: lockstep
  name: moduledeployments.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: ModuleDeployment
    plural: moduledeployments
    singular: moduledeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.module.version
      name: Version
      type: string
    - jsonPath: .status.releaseStatus.progress
      name: Progress
      type: string
    - jsonPath: .status.updatedReadyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A module, installed in batches into the pods of a base Deployment
        properties:
          spec:
            description: >-
              A module that is installed, in batches, into the running pods of a base
              Deployment.
            properties:
              afterBatch:
                description: An operation on the base that must succeed after each batch.
                nullable: true
                properties:
                  opsDefinitionName:
                    description: The OpsDefinition to run.
                    type: string
                  parameters:
                    description: The values of its parameters.
                    items:
                      properties:
                        name:
                          description: The parameter's name.
                          type: string
                        value:
                          default: ""
                          description: Wins over `valueFrom` unless it is empty.
                          type: string
                        valueFrom:
                          description: Where its value is kept, if not in Git.
                          nullable: true
                          properties:
                            configMapKeyRef:
                              description: A key of a ConfigMap.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                            secretKeyRef:
                              description: A key of a Secret. Its value is never shown.
                              nullable: true
                              properties:
                                key:
                                  description: The key in it.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                optional:
                                  description: Whether it may be missing.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                required:
                - opsDefinitionName
                type: object
              baseDeploymentName:
                description: The Deployment whose pods the module is installed into.
                type: string
              checks:
                description: Metrics that must stay within their bounds after each batch.
                items:
                  properties:
                    count:
                      description: "How many measurements have to be within the bounds. Default: 5."
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    failureLimit:
                      description: "How many may be outside them. Default: 0."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    intervalSeconds:
                      description: "Seconds before the first measurement, and between two. Default: 30."
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    max:
                      description: No series may be above this.
                      format: double
                      nullable: true
                      type: number
                    min:
                      description: No series may be below this.
                      format: double
                      nullable: true
                      type: number
                    name:
                      description: What the status and the record call it.
                      type: string
                    prometheus:
                      description: Where to ask, and what.
                      properties:
                        query:
                          description: PromQL, as a Go template.
                          type: string
                        secretRef:
                          description: >-
                            A Secret with a `token`, or a `username` and a `password`, and perhaps a
                            `ca.crt`. It goes with `url`.
                          nullable: true
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                            namespace:
                              description: "Default: that of the object which names it. The GitSync needs the right to read it."
                              nullable: true
                              type: string
                          required:
                          - name
                          type: object
                        service:
                          description: Reached through the API server.
                          nullable: true
                          properties:
                            name:
                              description: The Service's name.
                              type: string
                            namespace:
                              description: The Service's namespace.
                              type: string
                            port:
                              description: The Service's port.
                              format: uint16
                              maximum: 65535.0
                              minimum: 0.0
                              type: integer
                          required:
                          - name
                          - namespace
                          - port
                          type: object
                        url:
                          description: The address of a Prometheus that the daemon can reach.
                          type: string
                      required:
                      - query
                      type: object
                  required:
                  - name
                  - prometheus
                  type: object
                type: array
              confirmBatchNum:
                description: Changing this in Git to the batch just done opens that batch's gate.
                format: uint32
                minimum: 0.0
                type: integer
              minReadySeconds:
                description: Seconds that a module must be active to count.
                format: uint64
                minimum: 0.0
                type: integer
              onFailure:
                description: What happens to the modules that were updated when a batch fails.
                enum:
                - Halt
                - Rollback
                type: string
              operationStrategy:
                description: The sizes of the batches, and what comes between them.
                properties:
                  batchCount:
                    description: "How many batches of even size. Default: 1."
                    format: int32
                    type: integer
                  batches:
                    description: "Instead of `batchCount`: how many modules are updated after each batch."
                    items:
                      x-kubernetes-int-or-string: true
                    type: array
                  grayTimeBetweenBatchSeconds:
                    description: Seconds to wait after a batch that has no gate.
                    format: uint64
                    minimum: 0.0
                    type: integer
                  maxUnavailable:
                    description: "How many modules of a batch are replaced at once. Default, and 0: all."
                    nullable: true
                    x-kubernetes-int-or-string: true
                  needConfirm:
                    description: Puts a gate after each batch but the last.
                    type: boolean
                  serviceStrategy:
                    description: The Service that leads to the pods which have the module.
                    properties:
                      enableModuleService:
                        default: false
                        description: >-
                          Makes a NodePort Service `<module>-service` for the pods in which the module is
                          active.
                        type: boolean
                      port:
                        default: 0
                        description: The Service's port.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      targetPort:
                        description: "A number or a port's name. Default: `port`."
                        nullable: true
                        x-kubernetes-int-or-string: true
                    type: object
                  upgradePolicy:
                    description: The order in which the old version goes and the new one comes.
                    enum:
                    - install_then_uninstall
                    - uninstall_then_install
                    - scaleup_then_scaledown
                    type: string
                  useBeta:
                    description: Puts a gated batch of one first.
                    type: boolean
                type: object
              progressDeadlineSeconds:
                description: "Seconds that one batch may take. Default: 600."
                format: uint64
                minimum: 0.0
                nullable: true
                type: integer
              replicas:
                default: 0
                description: -1 is one for each pod of the base.
                format: int32
                type: integer
              revisionHistoryLimit:
                description: "How many empty ModuleReplicaSets are kept. Default: 10."
                format: uint
                minimum: 0.0
                nullable: true
                type: integer
              schedulingStrategy:
                description: Which of the base's pods get the module.
                properties:
                  schedulingPolicy:
                    default: scatter
                    description: Whether modules are spread over the pods, or packed into few.
                    enum:
                    - scatter
                    - stacking
                    type: string
                type: object
              template:
                description: The module to install.
                properties:
                  spec:
                    description: What each installed module is to be.
                    properties:
                      module:
                        description: The module's jar.
                        properties:
                          name:
                            description: The name that the jar gives itself.
                            type: string
                          url:
                            description: Where the base pod downloads it from. Changing only this installs nothing again.
                            type: string
                          version:
                            description: The version that the jar gives itself.
                            type: string
                        required:
                        - name
                        - url
                        - version
                        type: object
                    required:
                    - module
                    type: object
                required:
                - spec
                type: object
            required:
            - baseDeploymentName
            - template
            type: object
          status:
            nullable: true
            properties:
              conditions:
                default: []
                items:
                  description: A standard Kubernetes condition.
                  properties:
                    lastTransitionTime:
                      description: A moment, in RFC 3339.
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              releaseStatus:
                default:
                  currentBatch: 0
                  lastTransitionTime: null
                  progress: Executing
                  realBatchCount: 0
                properties:
                  currentBatch:
                    default: 0
                    description: >-
                      The batch under way or at whose gate the rollout waits; one past the last when
                      it is complete.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  lastTransitionTime:
                    description: A moment, in RFC 3339.
                    nullable: true
                    type: string
                  progress:
                    default: Executing
                    enum:
                    - Executing
                    - WaitingForConfirmation
                    - Completed
                    - Failed
                    - RollingBack
                    - RolledBack
                    type: string
                  realBatchCount:
                    default: 0
                    format: uint32
                    minimum: 0.0
                    type: integer
                type: object
              replicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              updatedReadyReplicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
              updatedReplicas:
                default: 0
                format: uint32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: ModuleDeployment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 67ea9b87fb
  labels:
    app.kubernetes.io/part-of: lockstep
  name: modulereplicasets.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: ModuleReplicaSet
    plural: modulereplicasets
    singular: modulereplicaset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.module.version
      name: Version
      type: string
    - jsonPath: .spec.replicas
      name: Replicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The modules of one version
        properties:
          spec:
            description: The modules of one version. lockstep makes these.
            properties:
              completedAt:
                description: When a rollout to this version was last completed.
                nullable: true
                type: string
              replicas:
                format: uint
                minimum: 0.0
                type: integer
              template:
                properties:
                  spec:
                    description: What each installed module is to be.
                    properties:
                      module:
                        description: The module's jar.
                        properties:
                          name:
                            description: The name that the jar gives itself.
                            type: string
                          url:
                            description: Where the base pod downloads it from. Changing only this installs nothing again.
                            type: string
                          version:
                            description: The version that the jar gives itself.
                            type: string
                        required:
                        - name
                        - url
                        - version
                        type: object
                    required:
                    - module
                    type: object
                required:
                - spec
                type: object
            required:
            - replicas
            - template
            type: object
        required:
        - spec
        title: ModuleReplicaSet
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 90dea52036
  labels:
    app.kubernetes.io/part-of: lockstep
  name: modules.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: Module
    plural: modules
    singular: module
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.module.version
      name: Version
      type: string
    - jsonPath: .metadata.annotations.lockstep\.dev/pod
      name: Pod
      type: string
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One module in one base pod
        properties:
          spec:
            description: One module in one base pod. lockstep makes these.
            properties:
              module:
                description: The module's jar.
                properties:
                  name:
                    description: The name that the jar gives itself.
                    type: string
                  url:
                    description: Where the base pod downloads it from. Changing only this installs nothing again.
                    type: string
                  version:
                    description: The version that the jar gives itself.
                    type: string
                required:
                - name
                - url
                - version
                type: object
            required:
            - module
            type: object
          status:
            nullable: true
            properties:
              lastTransitionTime:
                description: A moment, in RFC 3339.
                nullable: true
                type: string
              message:
                default: ""
                description: Why the last attempt to install it failed.
                type: string
              status:
                default: Pending
                enum:
                - Pending
                - Upgrading
                - Available
                type: string
              wrongUrl:
                description: The URL that gave another module, or another version.
                type: string
            type: object
        required:
        - spec
        title: Module
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 3553f4eb39
  labels:
    app.kubernetes.io/part-of: lockstep
  name: componentdefinitions.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: ComponentDefinition
    plural: componentdefinitions
    singular: componentdefinition
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.serviceVersion
      name: Version
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The roles and lifecycle actions of a kind of database
        properties:
          spec:
            description: The actions that make changes to a kind of database safe.
            properties:
              lifecycleActions:
                additionalProperties:
                  properties:
                    builtinHandler:
                      description: Names code inside KubeBlocks, which lockstep does not have.
                      type: string
                    exec:
                      description: The command to run.
                      nullable: true
                      properties:
                        args:
                          description: Further arguments.
                          items:
                            type: string
                          type: array
                        command:
                          description: The program, and perhaps its first arguments.
                          items:
                            type: string
                          type: array
                        container:
                          description: "The container whose variables and mounts the action gets. Default: the first."
                          type: string
                        env:
                          description: As a container's.
                          x-kubernetes-preserve-unknown-fields: true
                        image:
                          description: "Default: the container's own. A ComponentVersion may set another."
                          type: string
                      type: object
                    failureThreshold:
                      description: "For `roleProbe`: how many failures in a row take a pod's role label away. Default, and 0: 3."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    matchingKey:
                      description: The role or the ordinal.
                      type: string
                    periodSeconds:
                      description: "For `roleProbe`. Default, and 0: 10."
                      format: uint64
                      minimum: 0.0
                      type: integer
                    retryPolicy:
                      description: How often it is tried again after a failure.
                      properties:
                        maxRetries:
                          default: 0
                          description: How many more attempts follow the first.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        retryIntervalSeconds:
                          default: 0
                          description: The pause between two attempts.
                          format: uint64
                          minimum: 0.0
                          type: integer
                      type: object
                    targetPodSelector:
                      description: "Default: the pod that the action is about, else the primary, else any."
                      enum:
                      - Any
                      - Role
                      - Ordinal
                      - All
                      nullable: true
                      type: string
                    timeoutSeconds:
                      description: "Default, and 0: 30. Below 0: no limit."
                      format: int64
                      type: integer
                  type: object
                description: By name, such as `roleProbe` or `memberLeave`.
                type: object
              roles:
                description: The roles that a pod can have, such as primary and secondary.
                items:
                  properties:
                    name:
                      description: As the role probe prints it.
                      type: string
                    updatePriority:
                      description: The role with the highest is the primary's.
                      format: int32
                      type: integer
                    writable:
                      description: Marks the primary's role.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              serviceVersion:
                description: The version that the manifests' own images are of.
                type: string
              systemAccounts:
                description: The database accounts that `accountProvision` makes.
                items:
                  description: Its password is in the Secret `<cluster>-<component>-account-<name>`.
                  properties:
                    initAccount:
                      description: The image makes this account itself, so `accountProvision` does not.
                      type: boolean
                    name:
                      description: The account's name.
                      type: string
                    statement:
                      description: The statements that manage the account.
                      properties:
                        create:
                          default: ""
                          description: The one that makes it.
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                type: array
              vars:
                description: Variables for every action.
                items:
                  properties:
                    expression:
                      description: lockstep cannot supply a variable that has one.
                      type: string
                    name:
                      description: The variable's name.
                      type: string
                    value:
                      description: Its value.
                      type: string
                    valueFrom:
                      description: A `secretKeyRef`, a `configMapKeyRef` or a `credentialVarRef`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ComponentDefinition
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 0787635403
  labels:
    app.kubernetes.io/part-of: lockstep
  name: componentversions.lockstep.dev
spec:
  group: lockstep.dev
  names:
    categories:
    - lockstep
    kind: ComponentVersion
    plural: componentversions
    singular: componentversion
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.compatibilityRules[*].compDefs
      name: Definitions
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The images of each version of a database
        properties:
          spec:
            description: >-
              The images of each version of a database, for its containers and its lifecycle
              actions.
            properties:
              compatibilityRules:
                description: Which releases go with which ComponentDefinitions.
                items:
                  properties:
                    compDefs:
                      description: Names, prefixes or regular expressions of ComponentDefinitions.
                      items:
                        type: string
                      type: array
                    releases:
                      description: The names of the releases.
                      items:
                        type: string
                      type: array
                  required:
                  - compDefs
                  - releases
                  type: object
                type: array
              releases:
                description: The versions of the database, each with its images.
                items:
                  properties:
                    changes:
                      description: A description, for people.
                      type: string
                    images:
                      additionalProperties:
                        type: string
                      description: By the name of a container, an init container or a lifecycle action.
                      type: object
                    name:
                      description: What compatibility rules call it.
                      type: string
                    serviceVersion:
                      description: The version of the database, which a workload asks for.
                      type: string
                  required:
                  - images
                  - name
                  - serviceVersion
                  type: object
                type: array
            required:
            - compatibilityRules
            - releases
            type: object
        required:
        - spec
        title: ComponentVersion
        type: object
    served: true
    storage: true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 321775044f
  labels:
    app.kubernetes.io/part-of: lockstep
  name: lockstep-interventions
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - lockstep.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - gitsyncs
      - gitsyncs/status
      - gitsyncsets
      - gitsyncsets/status
  validations:
  - expression: >-
      variables.requests.all(id, variables.requests[id].intervention.by ==
      request.userInfo.username || (id in variables.requestsBefore &&
      variables.requestsBefore[id] == variables.requests[id]))
    message: an intervention must be in the name of the user who asks for it
  - expression: >-
      variables.start in ['', variables.startBefore] || variables.start.startsWith(
      variables.start.find('^[{]"intervention":[{]"action":"start","at":"[0-9TZ:.-]*","by":') + strings.quote(request.userInfo.username))
    message: >-
      lockstep.dev/start must be in the name of the user who sets it; use `lockstep
      sync --from`
  variables:
  - expression: object.?status.?requests.orValue({})
    name: requests
  - expression: "oldObject == null ? {} : oldObject.?status.?requests.orValue({})"
    name: requestsBefore
  - expression: object.metadata.?annotations[?'lockstep.dev/start'].orValue('')
    name: start
  - expression: "oldObject == null ? '' : oldObject.metadata.?annotations[?'lockstep.dev/start'].orValue('')"
    name: startBefore
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  annotations:
    lockstep.dev/written-by: 0.2.0 bc3ca5bfe1
  labels:
    app.kubernetes.io/part-of: lockstep
  name: lockstep-interventions
spec:
  policyName: lockstep-interventions
  validationActions:
  - Deny
