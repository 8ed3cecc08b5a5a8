package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	schedulerapp "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"berth.dev/berth/internal/kube/objectfile"
	"berth.dev/berth/internal/sandbox/bench"
	"berth.dev/berth/internal/text"
)

const stockName = "kube-scheduler"

type benchCommand struct {
	bench.Options
	log                  logFlag
	files                []string
	stock, berth         bench.Scheduler
	stockPath, berthPath string
	others, skipped      []string
	jsonPath, chartPath  string
}

func newBenchCommand() *cobra.Command {
	help := text.Table{Indent: 2}
	for _, name := range bench.Workloads() {
		help.Rows = append(help.Rows, text.Row(text.Plain, name, bench.About(name)))
	}
	const short = "Race kube-scheduler, Berth and schedulers of your own on one API server"
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench",
		Short: short,
		Long:  short + ". The workloads are:\n\n" + help.Render(text.Painter{}),
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return b.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&b.Workloads, "workload", []string{"replicas"}, "the workloads to run, or all")
	flags.IntSliceVar(&b.Nodes, "nodes", []int{5000}, "the cluster sizes to run them at, from 1 to 5000")
	flags.IntVar(&b.Pods, "pods", 0, "the pods to schedule in each run (default: 3000 where they fit, or the replicas that the files state)")
	flags.IntVar(&b.Neighbours, "neighbours", 2, "the running pods for each node, which have soft anti-affinity")
	flags.StringArrayVarP(&b.files, "filename", "f", nil, "race on the workloads in this `file` or directory, and on its nodes if it has any; - is stdin")
	flags.StringVar(&b.APIServer, "api-server", "", "a kube-apiserver `program` to run in place of the built-in one; stock is then the kube-scheduler beside it")
	flags.IntVar(&b.Repeats, "repeats", 3, "the runs for each scheduler")
	flags.Float64Var(&b.Rate, "rate", 20, "also time pods that arrive at this many a second, from creation to binding; 0 skips that")
	flags.BoolVar(&b.FindRate, "find-rate", false, "also find the highest rate at which each scheduler binds 99% of pods within a second")
	flags.StringArrayVar(&b.others, "scheduler", nil, "race one more, given as `'NAME=PROGRAM ARGS'`; it takes kube-scheduler's flags, or has {kubeconfig} in ARGS and serves the schedulerName NAME")
	flags.StringSliceVar(&b.skipped, "skip", nil, "leave out stock, berth or both")
	flags.Float32Var(&b.QPS, "qps", 5000, "the client QPS and burst of each scheduler")
	flags.Int32Var(&b.PercentageOfNodesToScore, "percentage-of-nodes-to-score", 0, "for each scheduler; 0 is Kubernetes' adaptive default")
	flags.StringVar(&b.berth.Config, "config", "", "a KubeSchedulerConfiguration `file` for Berth, whose first profile gets the pods")
	flags.StringVar(&b.stock.Config, "stock-config", "", "such a `file` for the stock scheduler")
	flags.StringVar(&b.berthPath, "berth", "", "the `program` to run as Berth (default: berth-scheduler, beside this one or on PATH)")
	flags.StringVar(&b.stockPath, "stock", "", "the `program` to run as stock (default: kube-scheduler beside this one, or else the copy built in)")
	flags.StringVar(&b.jsonPath, "json", "", "write every run's figures to this `file`; - prints them in place of the table")
	flags.StringVar(&b.chartPath, "chart", "", "draw a chart in this SVG `file`")
	b.log.addTo(cmd)
	return cmd
}

func (b *benchCommand) run(cmd *cobra.Command) error {
	if slices.Equal(b.Workloads, []string{"all"}) {
		b.Workloads = bench.Workloads()
	}
	b.Progress = cmd.ErrOrStderr()
	if len(b.files) > 0 {
		contents, err := objectfile.Read(b.files, cmd.InOrStdin())
		if err != nil {
			return err
		}
		for _, note := range contents.Notes {
			report(b.Progress, "note", note.String())
		}
		b.Manifests = &contents
		if !cmd.Flags().Changed("workload") {
			b.Workloads = nil
		}
	}
	if err := errors.Join(b.Validate(), checkOutput(b.jsonPath), checkOutput(b.chartPath)); err != nil {
		return err
	}
	if err := b.chooseSchedulers(); err != nil {
		return err
	}
	return b.log.with(cmd.Context(), func(ctx context.Context, log *os.File) error {
		b.Log = log
		result, err := bench.Run(ctx, b.Options)
		if err != nil && ctx.Err() != nil {
			err = errInterrupted
		}
		// The cases that finished are worth having whatever stopped the rest.
		if len(result.Cases) > 0 {
			err = errors.Join(err, b.write(cmd.OutOrStdout(), result))
		}
		return err
	})
}

// checkOutput finds a mistyped directory before the minutes of measuring, and not after.
func checkOutput(path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("can't write %s: %w", path, err)
	}
	return nil
}

func (b *benchCommand) chooseSchedulers() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if b.APIServer != "" {
		if b.APIServer, err = exec.LookPath(b.APIServer); err != nil {
			return fmt.Errorf("--api-server: %w", err)
		}
	}
	beside := func(program, name string) string {
		path, _ := exec.LookPath(filepath.Join(filepath.Dir(program), name)) // It is empty if there is none.
		return path
	}
	// A kube-scheduler on PATH could be of any version, and one that is newer than the server waits for ever on APIs that it lacks.
	b.stock.Name, b.stock.Command = bench.Stock, []string{cmp.Or(b.stockPath, beside(cmp.Or(b.APIServer, self), stockName))}
	b.berth.Name, b.berth.Command = bench.Berth, []string{cmp.Or(b.berthPath, beside(self, "berth-scheduler"), "berth-scheduler")}
	b.Schedulers = slices.DeleteFunc([]*bench.Scheduler{&b.stock, &b.berth}, func(s *bench.Scheduler) bool { return slices.Contains(b.skipped, s.Name) })
	switch lacksStock := b.stock.Command[0] == "" && !slices.Contains(b.skipped, bench.Stock); {
	case len(b.Schedulers)+len(b.skipped) != 2 || len(b.Schedulers)+len(b.others) == 0:
		return errors.New("--skip takes stock, berth or both, and must leave a scheduler to run")
	case lacksStock && b.APIServer != "":
		return fmt.Errorf("there is no %s beside %s: name one of the same version with --stock", stockName, b.APIServer)
	case lacksStock:
		b.stock.Command = []string{self, stockName}
		report(b.Progress, "note", "using the built-in kube-scheduler, whose peak memory includes the rest of this program")
	}
	for _, other := range b.others {
		name, command, _ := strings.Cut(other, "=")
		words, err := shlex.Split(command)
		if err != nil || len(words) == 0 {
			return fmt.Errorf("--scheduler %q: write NAME=PROGRAM ARGS, with quotes as in a shell", other)
		}
		b.Schedulers = append(b.Schedulers, &bench.Scheduler{Name: name, Command: words})
	}
	return nil
}

func (b *benchCommand) write(stdout io.Writer, result bench.Report) error {
	data, err := json.MarshalIndent(result, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if b.jsonPath == "-" {
		_, err = stdout.Write(data)
	} else {
		_, err = io.WriteString(stdout, result.Table(text.PainterFor(stdout)))
	}
	if b.jsonPath != "" && b.jsonPath != "-" {
		err = errors.Join(err, os.WriteFile(b.jsonPath, data, 0o644))
	}
	if b.chartPath != "" {
		var chart bytes.Buffer
		err = errors.Join(err, result.Chart(&chart), os.WriteFile(b.chartPath, chart.Bytes(), 0o644))
	}
	return err
}

// newStockCommand is Kubernetes' own kube-scheduler, for an installed berth-sandbox that has none beside it.
// It looks for its --version among the global flags that Kubernetes registered.
func newStockCommand(kubernetesFlags *pflag.FlagSet) *cobra.Command {
	return &cobra.Command{
		Use: stockName, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			pflag.CommandLine = kubernetesFlags
			stock := schedulerapp.NewSchedulerCommand()
			stock.SetArgs(args)
			return stock.Execute()
		},
	}
}
