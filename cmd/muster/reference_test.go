package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/testkit/rig"
)

var writeReference = flag.Bool("write-reference", false, "write docs/flags.md from the verbs' help")

const (
	// takesEveryFlag is the verb that checks the settings of all others.
	takesEveryFlag = "config show"
	// mostVerbsNamed is the number of verbs past which the commonest meaning of a flag does not list them.
	mostVerbsNamed = 3

	referencePage = "../../docs/flags.md"
	referenceHead = `# Verbs and flags

<!-- make generate writes this page from the help texts in cmd/muster and conf. Edit those. -->

This page has the help of every verb, and then [every flag](#flags) in alphabetical order.
[The command line](cli.md) has the exit codes, the variables and the settings files.

A verb that takes "the common flags" takes all of these: %s.
`
)

func TestTheFlagReference(t *testing.T) {
	want := reference()
	if *writeReference {
		rig.OK(t, os.WriteFile(referencePage, []byte(want), 0o600))
	}
	if diff := cmp.Diff(string(rig.Must(os.ReadFile(referencePage))), want); diff != "" {
		t.Errorf("docs/flags.md is out of date; run make reference:\n%s", diff)
	}
}

// reference returns the text of docs/flags.md.
func reference() string {
	var page strings.Builder
	fmt.Fprintf(&page, referenceHead, codeList("--", strings.Fields(storeFlags)))
	var all []*cobra.Command
	for _, group := range new(app).root().Groups() {
		fmt.Fprintf(&page, "\n## %s\n", strings.TrimSuffix(group.Title, ":"))
		for _, verb := range verbsOf(group) {
			describeVerb(&page, verb)
			all = append(all, verb)
		}
	}
	describeFlags(&page, all)
	return page.String()
}

// verbsOf returns the verbs of one section of the help, each followed by its subcommands.
func verbsOf(group *cobra.Group) (verbs []*cobra.Command) {
	for _, verb := range new(app).root().Commands() {
		if verb.GroupID == group.ID {
			verbs = append(append(verbs, verb), verb.Commands()...)
		}
	}
	return verbs
}

func verbName(verb *cobra.Command) string { return strings.TrimPrefix(verb.CommandPath(), "muster ") }

func describeVerb(page *strings.Builder, verb *cobra.Command) {
	fmt.Fprintf(page, "\n### %s\n\n", verbName(verb))
	help := []string{verb.Parent().CommandPath() + " " + verb.Use, strings.TrimSpace(verb.Long), verb.Example}
	fmt.Fprintf(page, "%s.\n\n```text\n%s\n```\n", verb.Short, strings.Join(slices.DeleteFunc(help, isEmpty), "\n\n"))

	var names []string
	verb.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	common := strings.Fields(storeFlags)
	own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(common, name) })
	switch {
	case len(names) == 0:
	case verbName(verb) == takesEveryFlag:
		page.WriteString("\nIt takes the flags of all verbs, except torchrun's own.\n")
	case len(names)-len(own) < len(common):
		fmt.Fprintf(page, "\nIt takes %s.\n", codeList("--", names))
	case len(own) == 0:
		page.WriteString("\nIt takes the common flags.\n")
	default:
		fmt.Fprintf(page, "\nIt takes the common flags, and %s.\n", codeList("--", own))
	}
}

func isEmpty(text string) bool { return text == "" }

// describeFlags writes a row for each flag. A flag that means different things to different verbs gets a row for each meaning,
// with the commonest first.
func describeFlags(page *strings.Builder, verbs []*cobra.Command) {
	users := map[string]map[flagRow][]string{}
	for _, verb := range verbs {
		if verbName(verb) == takesEveryFlag {
			continue
		}
		verb.Flags().VisitAll(func(f *pflag.Flag) {
			if users[f.Name] == nil {
				users[f.Name] = map[flagRow][]string{}
			}
			row := rowOf(f)
			users[f.Name][row] = append(users[f.Name][row], verbName(verb))
		})
	}
	page.WriteString("\n## Flags\n\n| Flag | Value | Default | Meaning |\n|---|---|---|---|\n")
	for _, name := range slices.Sorted(maps.Keys(users)) {
		verbsWith := users[name]
		rows := slices.SortedFunc(maps.Keys(verbsWith), func(a, b flagRow) int {
			if more := len(verbsWith[b]) - len(verbsWith[a]); more != 0 {
				return more
			}
			return slices.Compare(verbsWith[a], verbsWith[b])
		})
		for i, row := range rows {
			title := row.flag
			if i > 0 || len(rows) > 1 && len(verbsWith[row]) <= mostVerbsNamed {
				title += " on " + codeList("", verbsWith[row])
			}
			fmt.Fprintf(page, "| %s | %s | %s | %s |\n", title, row.value, row.preset, row.meaning)
		}
	}
}

// flagRow holds the cells of a flag's row, in Markdown. preset is its default.
type flagRow struct{ flag, value, preset, meaning string }

func rowOf(f *pflag.Flag) flagRow {
	row := flagRow{flag: "`--" + f.Name + "`"}
	if f.Shorthand != "" {
		row.flag += ", `-" + f.Shorthand + "`"
	}
	if f.Value.Type() != "bool" {
		row.value = f.Value.Type()
	}
	if f.DefValue != "" && f.DefValue != "false" {
		row.preset = "`" + f.DefValue + "`"
	}
	row.meaning = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "~", `\~`, "$", `\$`).Replace(f.Usage)
	return row
}

// codeList writes words as code, each after a prefix, with commas between them.
func codeList(prefix string, words []string) string {
	return "`" + prefix + strings.Join(words, "`, `"+prefix) + "`"
}
