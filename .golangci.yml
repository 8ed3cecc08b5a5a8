version: "2"
run:
  timeout: 20m
linters:
  default: none
  enable:
  - depguard
  - errcheck
  - errorlint
  - ineffassign
  - misspell
  - nolintlint
  - revive
  - staticcheck
  - unconvert
  - unused
  settings:
    depguard:
      rules:
        # Imports run one way. Each folder may import from Berth only what it lists.
        helpers:
          files: ["**/internal/kube/**", "**/internal/text/**", "**/internal/version/**", "!$test"]
          list-mode: lax
          allow:
          - berth.dev/berth/internal/kube
          - berth.dev/berth/internal/text
          - berth.dev/berth/pkg/apis
          deny:
          - {pkg: berth.dev/berth, desc: a helper knows nothing of the rules or the programs}
        apis:
          files: ["**/pkg/apis/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth, desc: the API types stand alone}
        rules:
          files: ["**/internal/rules/**", "!$test"]
          list-mode: lax
          allow:
          - berth.dev/berth/internal/rules
          - berth.dev/berth/pkg/apis
          deny:
          - {pkg: berth.dev/berth, desc: a rule takes objects and returns facts}
          - {pkg: k8s.io/client-go, desc: a rule takes objects and returns facts}
          - {pkg: k8s.io/kube-scheduler/framework, desc: a rule takes objects and returns facts}
        plugins:
          files: ["**/internal/plugin/**", "**/pkg/plugins/**", "!$test"]
          list-mode: lax
          allow:
          - berth.dev/berth/internal/plugin
          - berth.dev/berth/internal/rules
          - berth.dev/berth/internal/kube
          - berth.dev/berth/internal/text
          - berth.dev/berth/pkg/apis
          deny:
          - {pkg: berth.dev/berth, desc: a plugin knows no program and no other plugin}
        guard:
          files: ["**/internal/guard/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth, desc: the guard stays small}
          - {pkg: k8s.io/kubernetes, desc: the guard stays small}
        admission:
          files: ["**/internal/admission/**", "!$test"]
          list-mode: lax
          allow:
          - berth.dev/berth/internal/rules
          - berth.dev/berth/pkg/apis
          deny:
          - {pkg: berth.dev/berth, desc: the policies rest on the rules alone}
        scheduler:
          files: ["**/internal/scheduler/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth/internal/simulator, desc: the simulator builds on the scheduler}
        simulator:
          files: ["**/internal/scheduler/**", "**/internal/simulator/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth/internal/rebalance, desc: rebalancing builds on the simulator}
        kubectl:
          files: ["**/internal/**", "!**/internal/kubectl/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth/internal/kubectl, desc: a program shares no code of its own}
        controller:
          files: ["**/internal/**", "!**/internal/controller/**", "!**/internal/sandbox/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth/internal/controller, desc: a program shares no code of its own}
        sandbox:
          files: ["**/internal/**", "!**/internal/sandbox/**", "!$test"]
          deny:
          - {pkg: berth.dev/berth/internal/sandbox, desc: a program shares no code of its own}
        registry:
          files: ["**/internal/**", "**/cmd/**", "!**/internal/scheduler/schedconfig/registry.go", "!$test"]
          deny:
          - {pkg: berth.dev/berth/pkg/plugins, desc: only the registry names a plugin}
  exclusions:
    presets: [std-error-handling]
    rules:
    # A plugin's methods are documented by the framework's interfaces.
    - {linters: [revive], text: "^exported: exported method"}
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [berth.dev/berth]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
