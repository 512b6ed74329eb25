package logdir

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

func place(attempt int) Place {
	return Place{Job: "demo", UID: "0123456789abcdef", Worker: 2, Attempt: attempt}
}

func jobOf(w *Writer) Job { return JobIn(w.cfg.Dir, "demo", "0123456789abcdef") }

func settle(t *testing.T, w *Writer) {
	rig.Must(w.queue.Wait(rig.Context(t), func(q queue) bool { return len(q.files) == 0 }))
}

func read(folder, name string) string {
	kept := rig.Must(Open(folder, name))
	defer kept.Close()
	return string(rig.Must(io.ReadAll(kept.Reader())))
}

func TestAStreamKeepsItsEndWithinTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 64 << 10
	for _, lines := range []int{0, 10, 8000, 100_000} {
		w := NewWriter(Config{Dir: t.TempDir(), Limit: limit}, t.Errorf)
		var all strings.Builder
		stdout, _ := w.Begin(place(1)).Tee(&all, io.Discard)
		for i := range lines {
			fmt.Fprintln(stdout, i)
		}
		settle(t, w)
		folder := jobOf(w).Folder(2, 1)
		got := read(folder, Stdout)
		skipped := 0
		if match := regexp.MustCompile(`^\[muster: the first (\d+) bytes.*\n`).FindStringSubmatch(got); match != nil {
			skipped = rig.Must(strconv.Atoi(match[1]))
			got = got[len(match[0]):]
		}
		if got != all.String()[skipped:] || len(got) < min(all.Len(), limit/2-100) {
			t.Errorf("of %d lines, %d bytes are kept after %d, which is not their end", lines, len(got), skipped)
		}
		var onDisk int64
		for _, entry := range rig.Must(os.ReadDir(folder)) {
			onDisk += rig.Must(entry.Info()).Size()
		}
		if onDisk > limit {
			t.Errorf("%d lines take %d bytes", lines, onDisk)
		}
	}
}

func TestTheFirstAndTheLatestAttemptsAreKept(t *testing.T) {
	t.Parallel()
	w := NewWriter(Config{Dir: t.TempDir()}, t.Errorf)
	want := []int{1}
	for attempt := 1; attempt <= 30; attempt++ {
		w.Begin(place(attempt)).Save(Stacks, []byte("stack"))
		if attempt > 30-KeptAttempts {
			want = append(want, attempt)
		}
	}
	settle(t, w)
	if got := jobOf(w).Attempts(2); !slices.Equal(got, want) {
		t.Errorf("kept %v", got)
	}
}

func TestWhatTheDiskRefusesIsCountedWhereItIsMissing(t *testing.T) {
	t.Parallel()
	warnings := make(chan string, 10)
	w := NewWriter(Config{Dir: t.TempDir()}, func(format string, args ...any) { warnings <- fmt.Sprintf(format, args...) })
	stdout, _ := w.Begin(place(1)).Tee(io.Discard, io.Discard)
	folder := jobOf(w).Folder(2, 1)
	path := filepath.Join(folder, Stdout)
	fmt.Fprint(stdout, "before")
	settle(t, w)

	rig.OK(t, os.Rename(path, path+".away"))
	rig.OK(t, os.Mkdir(path, 0o700))
	for range 2 {
		fmt.Fprint(stdout, "12345")
		settle(t, w)
	}
	rig.OK(t, os.Remove(path))
	rig.OK(t, os.Rename(path+".away", path))
	if got := read(folder, Stdout); got != "before\n"+droppedLine(10) {
		t.Errorf("at the end: %q", got)
	}
	fmt.Fprint(stdout, "after\n")
	settle(t, w)
	if got := read(folder, Stdout); got != "before\n"+droppedLine(10)+"after\n" {
		t.Errorf("in the middle: %q", got)
	}
	w.Close(context.Background())
	if got := <-warnings + <-warnings; !strings.Contains(got, "cannot keep all output") || !strings.Contains(got, "10 bytes") {
		t.Errorf("warned: %s", got)
	}
}

func TestADiskThatDoesNotAnswerHoldsNoCommandUp(t *testing.T) {
	t.Parallel()
	w := NewWriter(Config{Dir: t.TempDir()}, t.Logf)
	folder := jobOf(w).Folder(2, 1)
	rig.OK(t, os.MkdirAll(folder, 0o700))
	// Opening a pipe blocks until it has a reader.
	rig.OK(t, syscall.Mkfifo(filepath.Join(folder, Stdout), 0o600))
	_, stderr := w.Begin(place(1)).Tee(io.Discard, io.Discard)
	chunk := []byte(strings.Repeat("x", 64<<10))
	const chunks = 3 * maxWaitingBytes / (64 << 10)
	for range chunks {
		rig.Must(stderr.Write(chunk))
	}
	fmt.Fprint(stderr, "last words")
	if waiting := w.queue.Get().bytes; waiting > maxWaitingBytes+len(chunk) {
		t.Errorf("%d bytes wait", waiting)
	}

	defer rig.Must(os.Open(filepath.Join(folder, Stdout))).Close()
	settle(t, w)
	note, kept, _ := strings.Cut(read(folder, Stderr), "\n")
	if want := droppedLine(int64(chunks*len(chunk) + len("last words") - len(kept))); note+"\n" != want {
		t.Errorf("the file starts with %.100q, want %q", note, want)
	}
	if !strings.HasSuffix(kept, "xlast words") {
		t.Error("the last words are lost")
	}
}

func TestTheReserveOfTheDiskIsLeftFree(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	w := NewWriter(Config{Dir: dir, Reserve: 100 * freeBytes(dir)}, t.Logf)
	w.Begin(place(1)).Save(Stacks, []byte("stack"))
	settle(t, w)
	if got := read(jobOf(w).Folder(2, 1), Stacks); got != droppedLine(5) {
		t.Errorf("read %q", got)
	}
}
