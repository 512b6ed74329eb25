package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/runner/healthcheck"
	"github.com/muster/muster/internal/runner/procrun"
)

// recheckInterval is how often a node that has failed its health check tries again.
const recheckInterval = 30 * time.Second

// checker runs the operator's health check, as the agent's own user. The node takes no work while that runs or has failed.
type checker struct {
	check    healthcheck.Check
	launcher procrun.Launcher
	env      []string
	// running lets one check run at a time, although several jobs may ask for one.
	running sync.Mutex
	// trouble says why the node takes no work, or is empty.
	trouble notify.Value[string]
}

// run returns nil, a *healthcheck.Failure, or the cause of ctx's end.
func (c *checker) run(ctx context.Context) error {
	if c.check.Line == "" {
		return nil
	}
	c.running.Lock()
	defer c.running.Unlock()
	if c.trouble.Get() == "" {
		c.trouble.Set("its health check is running")
	}
	err := c.check.Run(ctx, c.launcher, c.env)
	if failure, failed := errors.AsType[*healthcheck.Failure](err); failed {
		c.trouble.Set(text.Head(failure.Error(), maxTroubleBytes))
	} else if err == nil {
		c.trouble.Set("")
	}
	return err
}

// recheck tries again at intervals while the node is in trouble, until ctx ends.
func (c *checker) recheck(ctx context.Context, log func(trouble string)) {
	for logged := ""; ; {
		trouble, err := c.trouble.Wait(ctx, func(trouble string) bool { return trouble != "" || logged != "" })
		if err != nil {
			return
		}
		if trouble != logged {
			log(trouble)
			logged = trouble
		}
		waiting, cancel := context.WithTimeout(ctx, recheckInterval)
		_, err = c.trouble.Wait(waiting, func(now string) bool { return now != trouble || now == "" })
		cancel()
		if err != nil && ctx.Err() == nil {
			_ = c.run(ctx) // it shows in the trouble
		}
	}
}
