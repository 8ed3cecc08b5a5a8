package main

import (
	"context"
	"fmt"
	"os"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"berth.dev/berth/internal/sandbox/demo"
	"berth.dev/berth/internal/text"
)

// closing names the program as it was run, which may be far from a checkout.
const closing = "\nThe manifests are in Berth's source, in manifests/examples. To try your own with kubectl, run:\n  %s up\n"

func newDemoCommand() *cobra.Command {
	var log logFlag
	all, _ := demo.Stories() // With no names there is no error.
	help := text.Table{Indent: 2}
	for _, story := range all {
		help.Rows = append(help.Rows, text.Row(text.Plain, story.Name, story.Title))
	}
	const short = "Run the same manifests under the stock scheduler and Berth, and compare"
	cmd := &cobra.Command{
		Use:       "demo [STORY...]",
		Short:     short,
		Long:      short + ". The stories are:\n\n" + help.Render(text.Painter{}),
		ValidArgs: demo.Names(),
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, names []string) error {
			stories, err := demo.Stories(names...)
			if err != nil {
				return err
			}
			return log.with(cmd.Context(), func(ctx context.Context, log *os.File) error {
				_, err := demo.Run(ctx, stories, cmd.OutOrStdout(), log)
				if err != nil && ctx.Err() != nil {
					return errInterrupted
				}
				if err != nil {
					return err
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), closing, shellescape.Quote(os.Args[0]))
				return err
			})
		},
	}
	log.addTo(cmd)
	return cmd
}
