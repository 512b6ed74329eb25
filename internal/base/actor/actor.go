// Package actor names the person on whose behalf a job is submitted or steered. The name is for attribution only:
// nothing checks it. The package may use base/text and job.
package actor

import (
	"context"
	"os"
	"os/user"
	"strconv"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

type contextKey struct{}

// With returns a context in which requests are made for somebody other than this process's user.
func With(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, contextKey{}, clean(name))
}

// Of returns the name that With has given a context, or else Local.
func Of(ctx context.Context) string {
	if name, given := ctx.Value(contextKey{}).(string); given {
		return name
	}
	return Local()
}

// Local names this process's user. The variable USER comes first, so that people who share an account can tell
// themselves apart.
func Local() string {
	if name := os.Getenv("USER"); name != "" {
		return clean(name)
	}
	if account, err := user.Current(); err == nil {
		return clean(account.Username)
	}
	return strconv.Itoa(os.Getuid())
}

func clean(name string) string { return text.Head(text.Line(name), job.MaxIDBytes) }
