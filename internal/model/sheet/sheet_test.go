package sheet

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

// spell gives the columns and then each row, or the first error.
func spell(rows Rows, err error) string {
	spelt := fmt.Sprintf("%q", rows.Columns)
	for err == nil {
		var cells []string
		if cells, err = rows.Next(); err == nil {
			spelt += fmt.Sprintf("%q", cells)
		}
	}
	if !errors.Is(err, io.EOF) {
		return err.Error()
	}
	return spelt
}

func options(colsep string) Options { return Options{Colsep: colsep, Trimmed: func(int) {}} }

func TestSheetsAsSpreadsheetsSaveThem(t *testing.T) {
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		encoded, _ := unicode.UTF16(order, mark).NewEncoder().String("id\tfile\r\n1\té b\r\n2\t\r\n")
		return encoded
	}
	for _, content := range []string{
		"id,file\n1,é b\n2,\n",
		"id;file\n1;é b\n2;",
		"id|file\r1|é b\r2|\r",
		"\uFEFF\"id\",\"file\"\r\n\"1\",\"é b\"\r\n\"2\",\"\"\r\n\x1a",
		"sep=;\nid;file\n1;é b\n2;\n",
		"\n,,\nid,file,\n\n1,é b,\n,,\n2,\n",
		",id,file\n,1,é b\n,2,\n",
		"id , file\n 1, \"é b\"\n2 , \n",
		utf16(unicode.LittleEndian, unicode.UseBOM),
		utf16(unicode.BigEndian, unicode.UseBOM),
		utf16(unicode.LittleEndian, unicode.IgnoreBOM),
		"\uFEFF{\"id\": 1, \"file\": \"\\u00e9 b\"}\r\n\r\n{\"FILE\": null, \"id\": \"2\"}",
	} {
		for _, from := range []io.Reader{strings.NewReader(content), iotest.OneByteReader(strings.NewReader(content))} {
			if got := spell(Read(from, "sheet", options(""))); got != `["id" "file"]["1" "é b"]["2" ""]` {
				t.Errorf("%q gives %s", content, got)
			}
		}
	}
}

func TestSheetsKeepTheirCellsOrNameTheLine(t *testing.T) {
	for _, c := range []struct{ content, colsep, want string }{
		{"a,b\n\" x \",\"1,\"\"2\"\"\n3\"\n5\" disk,007\n", "", `[" x " "1,\"2\"\n3"]["5\" disk" "007"]`},
		{"a;b\n1,5;2,5\n", "", `["1,5" "2,5"]`},
		{"a\tb\n\tx\n", "", `["" "x"]`},
		{"name\nx;touch y\nz\n", "", `["name"]["x;touch y"]["z"]`},
		{"a:b\n1,1:2\n", ":", `["1,1" "2"]`},
		{`{"n": 1.50, "l": [1, 2], "t": true}`, "", `["1.50" "[1,2]" "true"]`},
		{"Samples\na,b\n1,2\n", "", "line 2 has 2 cells, and the header in line 1 has 1; the first line must be the header"},
		{"Samples;\n\na;b\n1;2\n", "", "line 3 has a value in column 2, which has no name in line 1"},
		{"a,b,A\n", "", `line 1: the columns "a" and "A" count as the same name`},
		{"a,b\n1,2\n3\n", "", "line 3 has 1 cell, and the header in line 1 has 2"},
		{"a,b\n1,2\na,b\n", "", "line 3 repeats the header"},
		{"a,b\n1,\"2\n3,4\n", "", "line 2: cell 2 starts with a quote and does not end with one"},
		{"a,b\n1,caf\xe9\n", "", "line 2 is not UTF-8"},
		{"a\n" + strings.Repeat("x", 70_000), "", "line 2 is past the limit"},
		{"a\n\"" + strings.Repeat("x\n", 2<<20), "", "line 2 is past the limit"},
		{"a,b\n", ",,", "one character"},
		{"\n", "", "it is empty"},
		{"PK\x03\x04", "", "save it as CSV"},
		{"[\n {\"a\": 1}\n]", "", "JSON array"},
		{"{\"a\": 1}\n{\"b\": 1}\n", "", `line 2: it lacks the column "a"`},
		{"{\"a\": 1}\n{\"a\": 1, \"b\": 1}\n", "", `line 2: it has the further column "b"`},
		{"# exported\n{\"a\": 1}\n", "", "line 1 is not one JSON object"},
		{"```csv\na,b\n", "", "Markdown fence"},
		{"{\"a\": 1, \"a\": 2}\n", "", "is there twice"},
		{"{\"a\": 1}\n{\"a\":\n", "", "line 2 is not one JSON object"},
		{"{\"a\": 1} {\"a\": 2}\n", "", "line 1 is not one JSON object"},
	} {
		if got := spell(Read(strings.NewReader(c.content), "sheet", options(c.colsep))); !strings.Contains(got, c.want) {
			t.Errorf("%.40q gives %.200s, and not %s", c.content, got, c.want)
		}
	}
}

func TestAListIsSplitBeforeItIsTrimmed(t *testing.T) {
	for _, c := range []struct{ content, colsep, want string }{
		{"\tb\r\n\n a \t\n", `\t`, `["1" "2"]["" "b"]["a" ""]`},
		{"a.b\nc\n", ".", `["1" "2"]["a" "b"]["c"]`},
		{"a   b\n", " +", `["1" "2"]["a" "b"]`},
		{"\ta\tb\n", "", `[]["a\tb"]`},
		{"a\n", "x*", "matches the empty text"},
		{"./a\x00./b\x00", "", "add -0"},
	} {
		if got := spell(List(strings.NewReader(c.content), options(c.colsep))); !strings.Contains(got, c.want) {
			t.Errorf("%q gives %s, and not %s", c.content, got, c.want)
		}
	}
}

func TestSweeps(t *testing.T) {
	for sets, want := range map[string]string{
		"a=x,y b=1..2":                       `["a" "b"]["x" "1"]["x" "2"]["y" "1"]["y" "2"]`,
		"a=09..10,0..10..5,1..-1":            `["a"]["09"]["10"]["0"]["5"]["10"]["1"]["0"]["-1"]`,
		`a="x,y",../z,`:                      `["a"]["x,y"]["../z"][""]`,
		"a=1..1000000000000 b=1..1000000000": "makes 1000000000000000000000 tasks",
		"a=0.1..0.5":                         "no range of whole numbers",
		"a=1 A=2":                            "count as the same name",
		"a":                                  "write NAME=a,b,c",
	} {
		var rows Rows
		sweep, err := ParseSweep(strings.Fields(sets))
		if err == nil {
			rows, err = sweep.Alone()
		}
		if got := spell(rows, err); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, and not %s", sets, got, want)
		}
	}
}

func TestARowComesBackFromItsInput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		cells := rapid.SliceOfN(rapid.StringMatching(`[\\t\t\na]*`), 1, 4).Draw(t, "cells")
		if back := Cells(Numbered(len(cells)), Join(cells)); !slices.Equal(back, cells) {
			t.Fatalf("%q came back", back)
		}
	})
}
