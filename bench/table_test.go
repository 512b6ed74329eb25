package bench

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
)

const (
	figuresPage = "../docs/performance.md"
	// The benchmarks write what stands between these two lines.
	figuresBegin, figuresEnd = "<!-- make bench writes from here -->\n", "<!-- to here -->\n"

	missed = "**missed**"
)

// record judges the row of a benchmark, and writes it to the page. A miss fails the benchmark.
func record[T time.Duration | kibibytes](b *testing.B, muster, baseline series[T]) {
	b.Helper()
	r, known := findRow(strings.TrimPrefix(b.Name(), "Benchmark"))
	if !known {
		b.Fatalf("rows_test.go has no row for %s", b.Name())
	}
	line, met := measuredLine(r, muster, baseline)
	page := string(rig.Must(os.ReadFile(figuresPage)))
	rig.OK(b, os.WriteFile(figuresPage, []byte(withLine(page, line)), 0o644))
	b.ReportMetric(0, "ns/op")
	b.Log(line)
	if !met {
		b.Fail()
	}
}

func findRow(benchmark string) (row, bool) {
	for _, s := range sections {
		if i := slices.IndexFunc(s.rows, func(r row) bool { return r.benchmark == benchmark }); i >= 0 {
			return s.rows[i], true
		}
	}
	return row{}, false
}

// measuredLine returns a row's line of the table.
func measuredLine[T time.Duration | kibibytes](r row, muster, baseline series[T]) (line string, met bool) {
	against, median := "", 0.0
	if len(baseline) > 0 {
		against, median = r.baseline+": "+baseline.String(), float64(baseline.at(0.5))
	}
	ratio, met := r.target.judge(float64(muster.at(0.5)), median)
	verdict := "met"
	if !met {
		verdict = missed
	}
	return tableLine(r.work, muster.String(), against, ratio, r.target.words+": "+verdict, r.leavesOut), met
}

func tableLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// lineOf returns the first line that belongs to a row. A row that has none has not been measured.
func lineOf(r row, lines []string) string {
	for _, line := range lines {
		if strings.HasPrefix(line, "| "+r.work+" |") {
			return line
		}
	}
	return tableLine(r.work, "", r.baseline, "", r.target.words+": not measured", r.leavesOut)
}

// withLine writes the page's tables anew, with one line replaced. So a run of a few benchmarks keeps the other figures.
func withLine(page, line string) string {
	before, rest, _ := strings.Cut(page, figuresBegin)
	figures, after, _ := strings.Cut(rest, figuresEnd)
	lines := slices.AppendSeq([]string{line}, strings.Lines(figures))
	var tables, misses strings.Builder
	for _, s := range sections {
		fmt.Fprintf(&tables, "\n## %s\n\n", s.title)
		tables.WriteString(tableLine("Work", "Muster", "Baseline", "Ratio", "Target", "Leaves out"))
		tables.WriteString("|---|---|---|---|---|---|\n")
		for _, r := range s.rows {
			line := lineOf(r, lines)
			tables.WriteString(line)
			if strings.Contains(line, missed) {
				fmt.Fprintf(&misses, "- %s (`%s`)\n", r.work, r.benchmark)
			}
		}
	}
	if misses.Len() == 0 {
		misses.WriteString("None.\n")
	}
	return before + figuresBegin + tables.String() + "\n## Missed targets\n\n" + misses.String() + "\n" + figuresEnd + after
}

func TestThePageHasEveryRowWithItsTarget(t *testing.T) {
	page := string(rig.Must(os.ReadFile(figuresPage)))
	for _, s := range sections {
		for _, r := range s.rows {
			line := lineOf(r, slices.Collect(strings.Lines(page)))
			if !strings.Contains(page, line) || !strings.Contains(line, "| "+r.target.words+": ") {
				t.Errorf("the page lacks this row, or shows another target; run: make bench BENCH=%s", r.benchmark)
			}
		}
	}
}

func TestAMissIsMarkedAndListedAndOtherRowsStay(t *testing.T) {
	join, _ := findRow("Join/alone")
	barrier, _ := findRow("BarrierOfAThousand")
	slow, met := measuredLine(join, samples{2 * time.Second, 3 * time.Second, 7 * time.Second}, samples{time.Second})
	quick, _ := measuredLine(barrier, samples{15 * time.Millisecond}, samples{10 * time.Millisecond})
	page := withLine(withLine("Title\n"+figuresBegin+figuresEnd+"Method\n", slow), quick)
	for _, want := range []string{
		"| 3 s (2 s to 7 s, n=3) | Bare registration and a WebSocket each: 1 s | 3 times the baseline | At most 1.5: **missed** |",
		"| 15 ms | Bare WebSockets: 10 ms | 1.5 times the baseline | At most 2: met |",
		"## Missed targets\n\n- Forming 10,000 workers, a session each (`Join/alone`)\n\n" + figuresEnd + "Method\n",
		"At most 12: not measured",
	} {
		if met || !strings.Contains(page, want) {
			t.Errorf("met is %t, and the page lacks %q:\n%s", met, want, page)
		}
	}
}
