# Generated from manifests/charts/berth by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: berth-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: namespace
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth-critical
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
value: 1000000000
description: Berth's own pods, so that the pods they place can't preempt them.

---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"

---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-guard
  namespace: kube-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: guard
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"

---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"

---
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 1000
      qps: 500
    enableProfiling: false
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: true
      resourceName: berth-scheduler
      resourceNamespace: berth-system
    profiles:
    - schedulerName: berth

---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/component: crd
    app.kubernetes.io/instance: berth
    app.kubernetes.io/name: berth
    app.kubernetes.io/version: 0.3.0
  name: dedicatedpools.berth.dev
spec:
  group: berth.dev
  names:
    kind: DedicatedPool
    listKind: DedicatedPoolList
    plural: dedicatedpools
    shortNames:
    - dpool
    singular: dedicatedpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.readyNodes
      name: Ready
      type: integer
    - jsonPath: .status.memberNamespaces
      name: Namespaces
      type: integer
    - description: CPU requested, of that allocatable
      jsonPath: .status.summary.cpu
      name: CPU
      type: string
    - description: Memory requested, of that allocatable
      jsonPath: .status.summary.memory
      name: Memory
      type: string
    - jsonPath: .spec.placement
      name: Placement
      priority: 1
      type: string
    - jsonPath: .spec.outsiders
      name: Outsiders
      priority: 1
      type: string
    - jsonPath: .spec.enforcement
      name: Enforcement
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].status
      name: Enforced
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .status.summary.warnings
      name: Warnings
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          DedicatedPool reserves a set of nodes for the pods of some namespaces. Berth sends members there first, with no
          toleration or affinity, and keeps every other pod that it schedules out.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec says which nodes are reserved, and for whom.
            properties:
              enforcement:
                default: None
                description: |-
                  enforcement has berth-controller hold the pods of every scheduler to the pool. None: only pods that Berth
                  schedules follow the pool. Warn: the taint is kept on the pool's nodes, and creating an outsider's pod that
                  tolerates it or names one of the nodes draws a warning. Deny: as Warn, but such a pod is refused.
                enum:
                - None
                - Warn
                - Deny
                type: string
              excludedDaemonSets:
                description: |-
                  excludedDaemonSets names, as namespace/name, the DaemonSets that the pool's taint is meant to shut out. Enforcement
                  does not begin while the taint would shut any other out of a node that runs it.
                items:
                  maxLength: 317
                  pattern: ^[a-z0-9-]+/[a-z0-9.-]+$
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
              lending:
                description: |-
                  lending sets the terms on which outsiders borrow the pool, and needs outsiders: LastResort. Left out, anyone
                  may borrow all of it, and keeps it.
                properties:
                  borrowers:
                    description: |-
                      borrowers says which outsiders may use the pool, in entries like those of members. Left out, all may.
                      An empty list lets none in.
                    items:
                      description: 'Member matches some pods: a pool''s members, or
                        its borrowers.'
                      properties:
                        namespaceSelector:
                          description: |-
                            namespaceSelector picks namespaces by label; {} is every namespace. It is required because anyone who can
                            create a pod can label it. To name one namespace, match its label kubernetes.io/metadata.name.
                          properties:
                            matchExpressions:
                              description: matchExpressions lists further conditions
                                on the object's labels.
                              items:
                                description: Requirement is one condition on a label.
                                properties:
                                  key:
                                    description: key is the label to look at.
                                    maxLength: 317
                                    type: string
                                    x-kubernetes-validations:
                                    - message: 'must be a label key, such as team
                                        or example.com/team: an optional DNS prefix
                                        and ''/'', then up to 63 letters, digits,
                                        ''-'', ''_'' or ''.'''
                                      rule: '!format.qualifiedName().validate(self).hasValue()'
                                  operator:
                                    description: operator says how the label is compared
                                      with values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: values is required for In and NotIn,
                                      and must be left out for Exists and DoesNotExist.
                                    items:
                                      description: LabelValue is the value of a label.
                                      maxLength: 63
                                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: 'In and NotIn need values: list at least
                                    one, or use Exists or DoesNotExist'
                                  rule: '!(self.operator in [''In'', ''NotIn'']) ||
                                    (has(self.values) && size(self.values) > 0)'
                                - message: 'Exists and DoesNotExist take no values:
                                    remove them, or use In or NotIn'
                                  rule: '!(self.operator in [''Exists'', ''DoesNotExist''])
                                    || !has(self.values) || size(self.values) == 0'
                              maxItems: 32
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                description: LabelValue is the value of a label.
                                maxLength: 63
                                pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                type: string
                              description: matchLabels lists labels that the object
                                must carry, each with exactly this value.
                              maxProperties: 64
                              type: object
                              x-kubernetes-validations:
                              - message: 'each key must be a label key, such as team
                                  or example.com/team: an optional DNS prefix and
                                  ''/'', then up to 63 letters, digits, ''-'', ''_''
                                  or ''.'''
                                rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                          type: object
                          x-kubernetes-map-type: atomic
                        podSelector:
                          description: podSelector narrows the entry to the pods with
                            these labels. Left out, it is every pod of those namespaces.
                          properties:
                            matchExpressions:
                              description: matchExpressions lists further conditions
                                on the object's labels.
                              items:
                                description: Requirement is one condition on a label.
                                properties:
                                  key:
                                    description: key is the label to look at.
                                    maxLength: 317
                                    type: string
                                    x-kubernetes-validations:
                                    - message: 'must be a label key, such as team
                                        or example.com/team: an optional DNS prefix
                                        and ''/'', then up to 63 letters, digits,
                                        ''-'', ''_'' or ''.'''
                                      rule: '!format.qualifiedName().validate(self).hasValue()'
                                  operator:
                                    description: operator says how the label is compared
                                      with values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: values is required for In and NotIn,
                                      and must be left out for Exists and DoesNotExist.
                                    items:
                                      description: LabelValue is the value of a label.
                                      maxLength: 63
                                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: 'In and NotIn need values: list at least
                                    one, or use Exists or DoesNotExist'
                                  rule: '!(self.operator in [''In'', ''NotIn'']) ||
                                    (has(self.values) && size(self.values) > 0)'
                                - message: 'Exists and DoesNotExist take no values:
                                    remove them, or use In or NotIn'
                                  rule: '!(self.operator in [''Exists'', ''DoesNotExist''])
                                    || !has(self.values) || size(self.values) == 0'
                              maxItems: 32
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                description: LabelValue is the value of a label.
                                maxLength: 63
                                pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                type: string
                              description: matchLabels lists labels that the object
                                must carry, each with exactly this value.
                              maxProperties: 64
                              type: object
                              x-kubernetes-validations:
                              - message: 'each key must be a label key, such as team
                                  or example.com/team: an optional DNS prefix and
                                  ''/'', then up to 63 letters, digits, ''-'', ''_''
                                  or ''.'''
                                rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                          type: object
                          x-kubernetes-map-type: atomic
                        requests:
                          description: requests narrows the entry to the pods that
                            request all of these resources, such as nvidia.com/gpu.
                          items:
                            description: ResourceName is the name identifying various
                              resources in a ResourceList.
                            maxLength: 317
                            type: string
                            x-kubernetes-validations:
                            - message: 'must be a resource that a container can request:
                                cpu, memory, ephemeral-storage, hugepages-<size>,
                                or a name with a domain, such as nvidia.com/gpu'
                              rule: '!format.qualifiedName().validate(self).hasValue()
                                && (self in [''cpu'', ''memory'', ''ephemeral-storage'']
                                || self.startsWith(''hugepages-'') || self.contains(''/''))'
                          maxItems: 16
                          type: array
                          x-kubernetes-list-type: atomic
                        resourceClaims:
                          description: resourceClaims narrows the entry to the pods
                            that claim a device through Dynamic Resource Allocation.
                          type: boolean
                      required:
                      - namespaceSelector
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  maxPercent:
                    default: 100
                    description: |-
                      maxPercent is how much of each node's allocatable CPU, and of its memory, all outsiders together may request.
                      DaemonSet and static pods don't count.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  reclaim:
                    default: Always
                    description: |-
                      reclaim says what a member does when borrowers have its room. Always: it evicts as few as make it fit, whatever
                      their priority, and breaks no disruption budget. Never: it spills or waits.
                    enum:
                    - Always
                    - Never
                    type: string
                type: object
              members:
                description: |-
                  members says whose pool this is. A pod is a member if any entry matches it; no toleration, selector or
                  affinity makes it one. With no entries the nodes are held empty.
                items:
                  description: 'Member matches some pods: a pool''s members, or its
                    borrowers.'
                  properties:
                    namespaceSelector:
                      description: |-
                        namespaceSelector picks namespaces by label; {} is every namespace. It is required because anyone who can
                        create a pod can label it. To name one namespace, match its label kubernetes.io/metadata.name.
                      properties:
                        matchExpressions:
                          description: matchExpressions lists further conditions on
                            the object's labels.
                          items:
                            description: Requirement is one condition on a label.
                            properties:
                              key:
                                description: key is the label to look at.
                                maxLength: 317
                                type: string
                                x-kubernetes-validations:
                                - message: 'must be a label key, such as team or example.com/team:
                                    an optional DNS prefix and ''/'', then up to 63
                                    letters, digits, ''-'', ''_'' or ''.'''
                                  rule: '!format.qualifiedName().validate(self).hasValue()'
                              operator:
                                description: operator says how the label is compared
                                  with values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: values is required for In and NotIn,
                                  and must be left out for Exists and DoesNotExist.
                                items:
                                  description: LabelValue is the value of a label.
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: 'In and NotIn need values: list at least one,
                                or use Exists or DoesNotExist'
                              rule: '!(self.operator in [''In'', ''NotIn'']) || (has(self.values)
                                && size(self.values) > 0)'
                            - message: 'Exists and DoesNotExist take no values: remove
                                them, or use In or NotIn'
                              rule: '!(self.operator in [''Exists'', ''DoesNotExist''])
                                || !has(self.values) || size(self.values) == 0'
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                            type: string
                          description: matchLabels lists labels that the object must
                            carry, each with exactly this value.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: 'each key must be a label key, such as team or
                              example.com/team: an optional DNS prefix and ''/'',
                              then up to 63 letters, digits, ''-'', ''_'' or ''.'''
                            rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                      type: object
                      x-kubernetes-map-type: atomic
                    podSelector:
                      description: podSelector narrows the entry to the pods with
                        these labels. Left out, it is every pod of those namespaces.
                      properties:
                        matchExpressions:
                          description: matchExpressions lists further conditions on
                            the object's labels.
                          items:
                            description: Requirement is one condition on a label.
                            properties:
                              key:
                                description: key is the label to look at.
                                maxLength: 317
                                type: string
                                x-kubernetes-validations:
                                - message: 'must be a label key, such as team or example.com/team:
                                    an optional DNS prefix and ''/'', then up to 63
                                    letters, digits, ''-'', ''_'' or ''.'''
                                  rule: '!format.qualifiedName().validate(self).hasValue()'
                              operator:
                                description: operator says how the label is compared
                                  with values.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: values is required for In and NotIn,
                                  and must be left out for Exists and DoesNotExist.
                                items:
                                  description: LabelValue is the value of a label.
                                  maxLength: 63
                                  pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                                  type: string
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: 'In and NotIn need values: list at least one,
                                or use Exists or DoesNotExist'
                              rule: '!(self.operator in [''In'', ''NotIn'']) || (has(self.values)
                                && size(self.values) > 0)'
                            - message: 'Exists and DoesNotExist take no values: remove
                                them, or use In or NotIn'
                              rule: '!(self.operator in [''Exists'', ''DoesNotExist''])
                                || !has(self.values) || size(self.values) == 0'
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        matchLabels:
                          additionalProperties:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                            type: string
                          description: matchLabels lists labels that the object must
                            carry, each with exactly this value.
                          maxProperties: 64
                          type: object
                          x-kubernetes-validations:
                          - message: 'each key must be a label key, such as team or
                              example.com/team: an optional DNS prefix and ''/'',
                              then up to 63 letters, digits, ''-'', ''_'' or ''.'''
                            rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                      type: object
                      x-kubernetes-map-type: atomic
                    requests:
                      description: requests narrows the entry to the pods that request
                        all of these resources, such as nvidia.com/gpu.
                      items:
                        description: ResourceName is the name identifying various
                          resources in a ResourceList.
                        maxLength: 317
                        type: string
                        x-kubernetes-validations:
                        - message: 'must be a resource that a container can request:
                            cpu, memory, ephemeral-storage, hugepages-<size>, or a
                            name with a domain, such as nvidia.com/gpu'
                          rule: '!format.qualifiedName().validate(self).hasValue()
                            && (self in [''cpu'', ''memory'', ''ephemeral-storage'']
                            || self.startsWith(''hugepages-'') || self.contains(''/''))'
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    resourceClaims:
                      description: resourceClaims narrows the entry to the pods that
                        claim a device through Dynamic Resource Allocation.
                      type: boolean
                  required:
                  - namespaceSelector
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              nodeSelector:
                description: |-
                  nodeSelector picks the pool's nodes by label. It may not be empty. A node in several pools takes a pod only
                  if each of them does.
                properties:
                  matchExpressions:
                    description: matchExpressions lists further conditions on the
                      object's labels.
                    items:
                      description: Requirement is one condition on a label.
                      properties:
                        key:
                          description: key is the label to look at.
                          maxLength: 317
                          type: string
                          x-kubernetes-validations:
                          - message: 'must be a label key, such as team or example.com/team:
                              an optional DNS prefix and ''/'', then up to 63 letters,
                              digits, ''-'', ''_'' or ''.'''
                            rule: '!format.qualifiedName().validate(self).hasValue()'
                        operator:
                          description: operator says how the label is compared with
                            values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: values is required for In and NotIn, and must
                            be left out for Exists and DoesNotExist.
                          items:
                            description: LabelValue is the value of a label.
                            maxLength: 63
                            pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: 'In and NotIn need values: list at least one, or
                          use Exists or DoesNotExist'
                        rule: '!(self.operator in [''In'', ''NotIn'']) || (has(self.values)
                          && size(self.values) > 0)'
                      - message: 'Exists and DoesNotExist take no values: remove them,
                          or use In or NotIn'
                        rule: '!(self.operator in [''Exists'', ''DoesNotExist''])
                          || !has(self.values) || size(self.values) == 0'
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      description: LabelValue is the value of a label.
                      maxLength: 63
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                      type: string
                    description: matchLabels lists labels that the object must carry,
                      each with exactly this value.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: 'each key must be a label key, such as team or example.com/team:
                        an optional DNS prefix and ''/'', then up to 63 letters, digits,
                        ''-'', ''_'' or ''.'''
                      rule: self.all(k, !format.qualifiedName().validate(k).hasValue())
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: 'an empty selector would reserve every node: add a label
                    under matchLabels, or an entry under matchExpressions'
                  rule: (has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions)
                    && size(self.matchExpressions) > 0)
              outsiders:
                default: Refuse
                description: |-
                  outsiders says whether other pods may use the pool. Refuse: never. LastResort: when neither their own pools
                  nor the shared nodes have room. They never preempt a member there.
                enum:
                - Refuse
                - LastResort
                type: string
              placement:
                default: Preferred
                description: |-
                  placement says what members do when the pool has no room. Preferred: they spill to other nodes.
                  Required: they wait.
                enum:
                - Preferred
                - Required
                type: string
              taint:
                description: |-
                  taint is the NoSchedule taint that marks the pool's nodes for other schedulers. Berth lets the pods that the
                  pool admits past it, and does not need it to be there. The default is dedicated=<the pool's name>.
                properties:
                  key:
                    description: key is the taint's key. It may not be one that Kubernetes
                      uses for a node's health or for the control plane.
                    maxLength: 317
                    type: string
                    x-kubernetes-validations:
                    - message: 'must be a taint key, such as dedicated or example.com/pool:
                        an optional DNS prefix and ''/'', then up to 63 letters, digits,
                        ''-'', ''_'' or ''.'''
                      rule: '!format.qualifiedName().validate(self).hasValue()'
                    - message: 'this taint guards a node''s health or the control
                        plane, and members would be let past it: choose a key of your
                        own, such as dedicated'
                      rule: '!self.startsWith(''node.kubernetes.io/'') && !self.startsWith(''node.cloudprovider.kubernetes.io/'')
                        && !(self in [''node-role.kubernetes.io/control-plane'', ''node-role.kubernetes.io/master'',
                        ''node-role.kubernetes.io/controlplane''])'
                  value:
                    description: value is the taint's value. Left out, the taint has
                      none.
                    maxLength: 63
                    pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                    type: string
                required:
                - key
                type: object
            required:
            - nodeSelector
            type: object
            x-kubernetes-validations:
            - message: 'lending sets the terms for outsiders, and this pool refuses
                them: set outsiders to LastResort, or remove lending'
              rule: '!has(self.lending) || self.outsiders == ''LastResort'''
          status:
            description: status is written by berth-controller, where that runs. Scheduling
              does not depend on it.
            properties:
              allocatable:
                description: allocatable adds up what the pool's nodes offer to pods.
                properties:
                  cpu:
                    anyOf:
                    - type: integer
                    - type: string
                    description: cpu is in cores.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: memory is in bytes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - cpu
                - memory
                type: object
              conditions:
                description: |-
                  conditions say whether the pool is Enforced, and what is wrong with it: NoNodes, Overlap, TaintConflict,
                  CoversAllWorkers and MissingRights are warnings when True.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              memberNamespaces:
                description: memberNamespaces is how many namespaces can hold members.
                format: int32
                type: integer
              nodes:
                description: nodes is how many nodes the pool selects.
                format: int32
                type: integer
              observedGeneration:
                description: observedGeneration is the metadata.generation that this
                  status describes.
                format: int64
                type: integer
              readyNodes:
                description: readyNodes is how many of them are Ready.
                format: int32
                type: integer
              requested:
                description: requested adds up the requests of the unfinished pods
                  on the pool's nodes, whether members or not.
                properties:
                  cpu:
                    anyOf:
                    - type: integer
                    - type: string
                    description: cpu is in cores.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    anyOf:
                    - type: integer
                    - type: string
                    description: memory is in bytes.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                required:
                - cpu
                - memory
                type: object
              summary:
                description: summary is the text of kubectl's columns. Programs should
                  read the other fields.
                properties:
                  cpu:
                    description: cpu is requested and allocatable CPU, such as 1500m/8.
                    type: string
                  memory:
                    description: memory is requested and allocatable memory, such
                      as 2Gi/31.3Gi.
                    type: string
                  warnings:
                    description: warnings lists the conditions that report a problem.
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the pool''s name is the value of its default taint, which allows
            63 characters: shorten the name, or set spec.taint'
          rule: has(self.spec.taint) || size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-controller
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  # Report each pool's status. Probing a policy is a dry run of the same write.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [dedicatedpools]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [dedicatedpools/status]
    verbs: [patch]
  # Hold enforcement back while its taint would shut a DaemonSet out.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # Tell whether the policies are up to date, whoever applies them.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    verbs: [list, watch]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-guard
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: guard
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-metrics-reader
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  # What the in-tree plugins read.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers, services]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [list, watch]
  # What Berth's plugins read and write. Generated by make generate.
  - apiGroups:
    - apps
    resources:
    - daemonsets
    verbs:
    - list
    - watch
  - apiGroups:
    - berth.dev
    resources:
    - dedicatedpools
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - metrics.k8s.io
    resources:
    - nodes
    verbs:
    - list
  - apiGroups:
    - cilium.io
    resources:
    - ciliumnodes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - list
    - watch
  # Bind a pod, confirm a binding whose answer was lost, preempt, and say why a pod waits.
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # Bind the volumes that wait for a first consumer.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [update]
  # Allocate devices. For an extended resource the scheduler makes a claim that the pod owns.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding, resourceclaims/status]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
  # Check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-tolerations
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  # Add the toleration for a lifted taint.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-controller
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: "berth-system"}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-guard
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: guard
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-guard}
subjects:
  - {kind: ServiceAccount, name: berth-guard, namespace: kube-system}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-scheduler}
subjects:
  - {kind: ServiceAccount, name: berth-scheduler, namespace: "berth-system"}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  # Leader election, which announces a new leader with an event. RBAC can't limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-controller]
    verbs: [get, update]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
rules:
  # RBAC can't limit a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-scheduler]
    verbs: [get, update]

---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-controller}
subjects:
  - {kind: ServiceAccount, name: berth-controller, namespace: "berth-system"}

---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects:
  - {kind: ServiceAccount, name: berth-scheduler, namespace: "berth-system"}

---
apiVersion: v1
kind: Service
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}

---
apiVersion: v1
kind: Service
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are wanted.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
  ports:
    - {name: https, port: 10259, targetPort: https}

---
# It is in kube-system because it needs a hostPath, and because Berth believes a guard only there.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-guard
  namespace: kube-system
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: guard
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: guard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/component: guard
        app.kubernetes.io/instance: "berth"
        app.kubernetes.io/version: "0.3.0"
    spec:
      serviceAccountName: berth-guard
      priorityClassName: system-node-critical
      # It then needs no pod IP. It listens on no port.
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: "node-role.kubernetes.io/control-plane", operator: Exists}
              - matchExpressions:
                  - {key: "node-role.kubernetes.io/master", operator: Exists}
              - matchExpressions:
                  - {key: "node-role.kubernetes.io/controlplane", operator: Exists}
              - matchExpressions:
                  - {key: "node-role.kubernetes.io/etcd", operator: Exists}
              - matchExpressions:
                  - {key: "node.kubernetes.io/microk8s-controlplane", operator: Exists}
              - matchExpressions:
                  - {key: "node.k0sproject.io/role", operator: In, values: ["control-plane"]}
      tolerations:
        - operator: Exists
      securityContext:
        # The cgroup files belong to root, and SELinux keeps an ordinary container from writing them.
        runAsUser: 0
        seLinuxOptions:
          type: "spc_t"
        seccompProfile:
          type: RuntimeDefault
      # The pod is Ready only after the init container has set a limit, and the guard exits if it later can't. A probe would
      # need a port, or an exec that a busy or read-only node may refuse.
      containers:
        - name: guard
          image: "localhost/berth:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          command: [/berth-guard]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.uid}
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
      initContainers:
        - name: check
          image: "localhost/berth:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          command: [/berth-guard]
          args: [--check]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: POD_UID
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.uid}
          resources:
            requests:
              cpu: 50m
              memory: 32Mi
          volumeMounts:
            - {name: cgroup, mountPath: /host/cgroup}
      volumes:
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}

---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-controller
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: "berth"
        app.kubernetes.io/version: "0.3.0"
    spec:
      serviceAccountName: berth-controller
      schedulerName: default-scheduler
      priorityClassName: "berth-critical"
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/controlplane
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: "localhost/berth:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          command: [/berth-controller]
          args:
            - --leader-elect
            - --leader-elect-resource-namespace=berth-system
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8080
            - "--exempt-namespaces=kube-system,berth-system"
          ports:
            - {name: health, containerPort: 8081}
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 64Mi

---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-scheduler
  namespace: "berth-system"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  replicas: 1
  # An old pod goes only once a new one is ready, so a rollout that fails leaves a scheduler running.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
        app.kubernetes.io/version: 0.3.0
      annotations:
        checksum/config: 63eef79cfb78c38c1731ea27a88b5b0fbab11f800d57da194cb7f878392b2c92
    spec:
      serviceAccountName: berth-scheduler
      schedulerName: default-scheduler
      priorityClassName: "berth-critical"
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/controlplane
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: berth
                    app.kubernetes.io/component: scheduler
      containers:
        - name: scheduler
          image: "localhost/berth:0.3.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          command: [/berth-scheduler]
          args:
            - --config=/etc/berth/config.yaml
            # Scrapers show a token. Looking up the client CA as well would take a right in kube-system.
            - --authentication-skip-lookup
            - --v=0
          ports:
            - {name: https, containerPort: 10259}
          # The port opens once the API server has answered, which the scheduler waits 30 seconds for.
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - name: config
          configMap: {name: berth-scheduler}

---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-scheduler-leader-election
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-scheduler, namespace: "berth-system"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["berth-system"]}

---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-scheduler, namespace: "berth-system"}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}

---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-controller-leader-election
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 100
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-controller, namespace: "berth-system"}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: ["berth-system"]}

---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: berth-controller
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: controller
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 800
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: berth-controller, namespace: "berth-system"}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}

---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-tolerations
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec:
  matchConditions:
  - name: from-the-scheduler
    expression: "request.userInfo.username == \"system:serviceaccount:berth-system:berth-scheduler\""
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      scope: '*'
  validations:
  - expression: variables.after.spec.all(k, k == "tolerations" || k in variables.before.spec
      && variables.after.spec[k] == variables.before.spec[k]) && variables.before.spec.all(k,
      k in variables.after.spec) && ["finalizers", "ownerReferences"].all(k, variables.after.metadata[?k]
      == variables.before.metadata[?k])
    message: Berth may change nothing in a pod but its tolerations.
    reason: Forbidden
  - expression: object.spec.?tolerations.orValue([]).all(t, t in oldObject.spec.?tolerations.orValue([])
      || has(oldObject.spec.nodeName) && t.?operator.orValue("") == "Equal" && t.?effect.orValue("")
      == "NoSchedule")
    message: Berth may add only the toleration for one NoSchedule taint, to a pod that
      has a node.
    reason: Forbidden
  variables:
  - expression: dyn(oldObject)
    name: before
  - expression: dyn(object)
    name: after
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-tolerations
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
spec: {policyName: berth-tolerations, validationActions: [Deny]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-tolerations
  annotations: {argocd.argoproj.io/sync-wave: "1"}
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "0.3.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-tolerations}
subjects:
  - {kind: ServiceAccount, name: berth-scheduler, namespace: "berth-system"}
