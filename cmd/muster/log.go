package main

import (
	"fmt"
	"io"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/logqueue"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/config"
)

// newLogger returns a logger to stderr, with the level and format of the settings.
func newLogger(settings *config.Settings) *logrus.Logger {
	log := logrus.New()
	if level, err := logrus.ParseLevel(settings.LogLevel); err == nil {
		log.SetLevel(level)
	}
	log.SetFormatter(textFormat{})
	if settings.LogFormat == "json" {
		log.SetFormatter(jsonFormat{&logrus.JSONFormatter{TimestampFormat: time.RFC3339Nano, DisableHTMLEscape: true}})
	}
	return log
}

// textFormat makes Muster's lines easy to tell from a command's. It escapes control characters, since messages quote
// workers.
type textFormat struct{}

func (textFormat) Format(entry *logrus.Entry) ([]byte, error) {
	prefix := ""
	if entry.Level != logrus.InfoLevel {
		prefix = entry.Level.String() + ": "
	}
	if id, ofAJob := entry.Data["job"]; ofAJob {
		prefix += fmt.Sprintf("job %s: ", id)
	}
	return fmt.Appendf(nil, "%s muster: %s%s\n", entry.Time.Format("15:04:05.000"), prefix, text.Line(entry.Message)), nil
}

// jsonFormat is logrus's own, but also escapes the control characters that JSON allows and a terminal would obey.
type jsonFormat struct{ logrus.Formatter }

func (f jsonFormat) Format(entry *logrus.Entry) ([]byte, error) {
	line, err := f.Formatter.Format(entry)
	return []byte(text.JSON(string(line))), err
}

// queuedOutput is the output of a logger that must never wait. What is written to it goes on, unchanged and in order, by
// way of a bounded queue.
type queuedOutput struct{ queue *logqueue.Logger }

// newQueuedOutput returns an output that leads to out. The format is for the queue's own warning of lines that are missing.
func newQueuedOutput(out io.Writer, format logrus.Formatter) *queuedOutput {
	sink := logrus.New()
	sink.SetOutput(out)
	sink.SetFormatter(verbatimInfo{format})
	return &queuedOutput{logqueue.New(sink)}
}

func (o *queuedOutput) Write(lines []byte) (int, error) {
	o.queue.Info(string(lines))
	return len(lines), nil
}

// Flush waits for what has been written so far. It gives up on a reader that has stalled.
func (o *queuedOutput) Flush() { o.queue.Flush() }

// Drain waits for what has been written so far, for as long as that takes.
func (o *queuedOutput) Drain() { o.queue.Drain() }

// verbatimInfo leaves the entries of a queuedOutput as they are, since they have been formatted already.
type verbatimInfo struct{ logrus.Formatter }

func (f verbatimInfo) Format(entry *logrus.Entry) ([]byte, error) {
	if entry.Level == logrus.InfoLevel {
		return []byte(entry.Message), nil
	}
	return f.Formatter.Format(entry)
}
