package batch

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/sheet"
)

const (
	// maxFileNameBytes is the limit of common file systems.
	maxFileNameBytes = 255
	// clockSlack allows for the coarse clock by which files are dated.
	clockSlack = 2 * time.Second
)

// writeResult writes the files stdout, stderr and seq of a task, in GNU parallel's layout. Nothing leaves the root.
func writeResult(root *os.Root, e Ended) error {
	folder := folderOf(e.Command.Columns(), e.Input)
	if err := root.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	write := func(name string, content io.Reader, wholeBytes int64) error {
		name = filepath.Join(folder, name)
		// An earlier run may have written more than the job has stored.
		if e.IsStored && wholeBytes > 0 {
			if info, err := root.Stat(name); err == nil && info.Size() == wholeBytes && !info.ModTime().Before(e.Started.Add(-clockSlack)) {
				return nil
			}
		}
		file, err := root.Create(name)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, content)
		return errors.Join(err, file.Close())
	}
	return errors.Join(
		write("stdout", e.Stdout(), e.StdoutBytes),
		write("stderr", e.Stderr(), e.StderrBytes),
		write("seq", strings.NewReader(strconv.Itoa(e.Task+1)), 0),
	)
}

// folderOf returns NAME/VALUE for each column. Like GNU parallel it sorts them by name, and names that are numbers by value.
func folderOf(columns []string, input string) string {
	type pair struct{ name, value string }
	var pairs []pair
	for i, cell := range sheet.Cells(columns, input) {
		pairs = append(pairs, pair{sheet.NameOf(columns, i), cell})
	}
	slices.SortFunc(pairs, func(a, b pair) int {
		numberA, _ := strconv.Atoi(a.name)
		numberB, _ := strconv.Atoi(b.name)
		return cmp.Or(cmp.Compare(numberA, numberB), cmp.Compare(a.name, b.name))
	})
	var names []string
	for _, p := range pairs {
		names = append(names, fileName(p.name), fileName(p.value))
	}
	return filepath.Join(names...)
}

// fileName turns any text into the name of one file, and different texts into different names.
func fileName(s string) string {
	if s == "" || s == "." || s == ".." {
		return `\` + s
	}
	name := text.Line(strings.NewReplacer(`\`, `\\`, "/", `\_`).Replace(s))
	if len(name) <= maxFileNameBytes && s == strings.ToValidUTF8(s, "") {
		return name
	}
	sum := sha256.Sum256([]byte(s))
	suffix := fmt.Sprintf(`\#%x`, sum[:8])
	return text.Head(name, maxFileNameBytes-len(suffix)) + suffix
}
