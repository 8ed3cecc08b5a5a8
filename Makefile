# Every target compiles with the same flags, so that Kubernetes is built once and then comes from Go's cache.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath

VERSION ?= 0.3.0
KUBERNETES := $(shell awk '$$1 == "k8s.io/kubernetes" {print $$2}' go.mod)
LDFLAGS := -s -w -X berth.dev/berth/internal/version.berth=v$(VERSION) -X k8s.io/component-base/version.gitVersion=$(KUBERNETES)
PROGRAMS := $(notdir $(wildcard cmd/*))
TOOLS := $(CURDIR)/bin/tools
CHART := manifests/charts/berth
BIN := bin

PREFIX ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# Where the files of `make dist` will be published, for the krew manifest.
DOWNLOAD_URL ?=
IMAGE ?= localhost/berth:$(VERSION)
CONTAINER_TOOL ?= docker

.DEFAULT_GOAL := help

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

.PHONY: build $(PROGRAMS)
build: $(PROGRAMS) ## Build the programs into bin/
$(PROGRAMS):
	@hack/with-progress.sh "Building $@" go build -ldflags '$(LDFLAGS)' -o $(BIN)/$@ ./cmd/$@

# The stock scheduler, for tests and benchmarks. It is not shipped.
.PHONY: kube-scheduler
kube-scheduler:
	@hack/with-progress.sh "Building $@" go build -ldflags '$(LDFLAGS)' -o $(BIN)/$@ k8s.io/kubernetes/cmd/$@

.PHONY: install uninstall
install: build ## Copy the programs to PREFIX/bin (/usr/local/bin)
	mkdir -p "$(DESTDIR)$(PREFIX)/bin"
	install -m 0755 $(addprefix $(BIN)/,$(PROGRAMS)) "$(DESTDIR)$(PREFIX)/bin"
uninstall: ## Remove them again
	rm -f $(foreach program,$(PROGRAMS),"$(DESTDIR)$(PREFIX)/bin/$(program)")

.PHONY: image
image: ## Build the image IMAGE with CONTAINER_TOOL (docker, podman or buildah); pass flags in ARGS
	$(CONTAINER_TOOL) build --build-arg VERSION=$(VERSION) --tag $(IMAGE) $(ARGS) .

ARCHITECTURES ?= amd64 arm64
IMAGE_ARCHIVE ?= dist/berth-image.tar

.PHONY: image-archive
image-archive: ## Build the image IMAGE for ARCHITECTURES with Go alone, as the OCI archive dist/berth-image.tar
	@for arch in $(ARCHITECTURES); do \
		GOOS=linux GOARCH=$$arch $(MAKE) --no-print-directory berth-scheduler berth-guard berth-controller BIN="$(BIN)/linux-$$arch" || exit; \
	done
	@go run -ldflags '-s -w' ./hack/imagearchive "$(IMAGE_ARCHIVE)" "$(IMAGE)" "$(BIN)" $(ARCHITECTURES)

.PHONY: dist
dist: $(TOOLS)/helm ## Put archives for PLATFORMS, the krew manifest, the chart and their checksums in dist/
	@hack/dist.sh dist $(VERSION) $(IMAGE) '$(DOWNLOAD_URL)' $(TOOLS)/helm $(PLATFORMS)

.PHONY: demo
demo: berth-sandbox ## Show the stock scheduler and Berth side by side, on a throwaway API server
	@bin/berth-sandbox demo

.PHONY: test
test: $(TOOLS)/helm ## Run the unit, property and integration tests
	go test -vet=off -timeout 20m ./...

.PHONY: test-race test-upstream
test-race: ## Run the tests of PACKAGES (the scheduler and the plugins) under the race detector, which needs a C compiler
	CGO_ENABLED=1 go test -vet=off -race -timeout 60m $(or $(PACKAGES),./internal/scheduler/... ./internal/plugin/... ./pkg/plugins/...) $(ARGS)
test-upstream: ## Run Kubernetes' own scheduler integration tests against Berth; pass flags in ARGS
	@hack/test-upstream.sh $(ARGS)

.PHONY: test-alerts
test-alerts: ## Check the alert rules with promtool, which comes with Prometheus
	promtool check rules $(CHART)/files/alerts.yaml
	promtool test rules test/chart/testdata/alerts_test.yaml

E2E = tools=$$(hack/e2e-tools.sh) && BERTH_E2E_TOOLS=$$tools go test -vet=off -count=1 -v -timeout 30m ./test/e2e

.PHONY: e2e e2e-descheduler bench-leak bench-idle
e2e: berth-scheduler berth-controller kube-scheduler $(TOOLS)/helm ## Test the programs and the chart on the sandbox and on Kubernetes 1.34; pass flags in ARGS
	@$(E2E) $(ARGS)
e2e-descheduler: berth-scheduler $(TOOLS)/helm $(TOOLS)/descheduler ## Run the real descheduler beside Berth, with its chart's default policy
	@export BERTH_DESCHEDULER_CHART=$$(go -C hack/tools/descheduler list -m -f '{{.Dir}}' sigs.k8s.io/descheduler)/charts/descheduler && $(E2E) -run Descheduler
bench-leak: berth-scheduler $(TOOLS)/helm ## Measure the scheduler's heap and goroutines after 20,000 pods have come and gone
	@$(E2E) -run '^$$' -bench Leak -benchtime 1x
bench-idle: berth-scheduler $(TOOLS)/helm ## Measure the idle scheduler's memory, CPU and requests on three nodes; pass flags in ARGS
	@$(E2E) -run '^$$' -bench Idle -benchtime 1x $(ARGS)

REAL = kubernetes=$$(hack/e2e-tools.sh) && tools=$$(hack/real-tools.sh) && BERTH_E2E_TOOLS=$$kubernetes BERTH_REAL_TOOLS=$$tools \
	go test -vet=off -count=1 -v -parallel 8 -timeout 30m -exec '"$(TOOLS)/rig" isolate' ./test/real

.PHONY: check-real real-image test-real test-cgroup2 bench-real
check-real: ## Say why this host can't run real nodes, if it can't
	@go build -ldflags '-s -w' -o $(TOOLS)/rig ./test/real/rig
	@$(TOOLS)/rig isolate $(TOOLS)/rig check
real-image:
	@$(MAKE) --no-print-directory image-archive ARCHITECTURES=$$(go env GOARCH) IMAGE_ARCHIVE=bin/berth-image.tar
test-real: check-real real-image kubectl-berth $(TOOLS)/helm $(TOOLS)/metrics-server ## Test the image on real kubelets, as root on Linux; pass flags in ARGS
	@$(REAL) -skip CgroupV2 $(ARGS)
test-cgroup2: check-real real-image kubectl-berth $(TOOLS)/helm ## Test the guard on a cgroup v2 node under qemu, as root on Debian
	@BERTH_VM_TOOLS=$$(hack/vm-tools.sh) && export BERTH_VM_TOOLS && $(REAL) -run CgroupV2 $(ARGS)
bench-real: check-real real-image $(TOOLS)/helm ## Measure the slowest API write beside a leak, with and without the guard, and what the guard costs when idle
	@$(REAL) -run '^$$' -bench . -benchtime 1x $(ARGS)

.PHONY: bench bench-plugins bench-perf
bench: berth-sandbox berth-scheduler kube-scheduler ## Race the stock scheduler against Berth; pass flags in ARGS
	@bin/berth-sandbox bench --json bin/bench.json --chart bin/bench.svg $(ARGS)
bench-plugins: ## Run the Go benchmarks of the plugins and the search
	go test -vet=off -run '^$$' -bench . -benchmem ./pkg/plugins/... ./internal/scheduler/search
bench-perf: ## Run Berth's plugins under Kubernetes' own scheduler_perf
	go test -vet=off -run '^$$' -bench . -benchtime 1x -tags perf -timeout 30m ./test/perf $(ARGS)

.PHONY: vet
vet: ## Type-check all code and tests with go vet
	go vet ./...

.PHONY: lint
lint: $(TOOLS)/golangci-lint ## Run golangci-lint on all code and tests
	$(TOOLS)/golangci-lint run

.PHONY: lint-workflows
lint-workflows: ## Check the GitHub workflows with actionlint, which micromamba installs
	[ -x $(TOOLS)/actionlint/bin/actionlint ] || micromamba create --yes --quiet --prefix $(TOOLS)/actionlint --override-channels --channel conda-forge actionlint=1.7.12
	$(TOOLS)/actionlint/bin/actionlint

.PHONY: generate generate-api generate-chart
generate: generate-api generate-chart ## Regenerate the files that are derived from source
generate-api: $(TOOLS)/controller-gen
	$(TOOLS)/controller-gen object crd paths=./pkg/apis/... output:crd:dir=manifests/crds
generate-chart: generate-api $(TOOLS)/helm
	cp manifests/crds/*.yaml $(CHART)/files/
	go run -ldflags '-s -w' ./hack/chartgen $(CHART)
	hack/install-manifest.sh $(TOOLS)/helm $(CHART) >manifests/install.yaml
	hack/only-scheduler-rights.sh $(CHART) >manifests/only-scheduler/rights.yaml

.PHONY: verify
verify: ## Fail if a generated file or go.mod is out of date
	hack/verify-generated.sh

.PHONY: clean
clean: ## Remove what the other targets built
	rm -rf bin dist

$(TOOLS)/metrics-server: hack/tools/metrics-server/main.go
$(TOOLS)/%: hack/tools/%/go.mod
	@hack/with-progress.sh "Building $*" go -C hack/tools/$* build -o $@ $$(awk '$$1 == "tool" {print $$2}' $<)
