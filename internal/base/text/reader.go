package text

import (
	"bufio"
	"bytes"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader is Decode for text that is large, or still arriving. It leaves bytes that are not UTF-8 as they are, so that
// the caller can say in which line they stand. It waits for the first two bytes.
func NewReader(from io.Reader) io.Reader {
	buffered := bufio.NewReader(from)
	start, _ := buffered.Peek(2) // an error comes again with the next read
	decoder := unmarkedDecoder(start)
	if len(start) == 2 && start[0] >= 0xef { // it may be a mark, for which the library waits for a third byte
		decoder = unicode.BOMOverride(decoder)
	}
	return &newlineReader{from: transform.NewReader(buffered, decoder)}
}

// newlineReader turns every line ending into a newline, without waiting for the byte after a carriage return.
type newlineReader struct {
	from        io.Reader
	afterReturn bool
}

func (r *newlineReader) Read(into []byte) (int, error) {
	n, err := r.from.Read(into)
	if !r.afterReturn && bytes.IndexByte(into[:n], '\r') < 0 {
		return n, err
	}
	kept := into[:0]
	for _, b := range into[:n] {
		switch {
		case b == '\r':
			kept = append(kept, '\n')
		case b != '\n' || !r.afterReturn:
			kept = append(kept, b)
		}
		r.afterReturn = b == '\r'
	}
	return len(kept), err
}
