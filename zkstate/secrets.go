package zkstate

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"

	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/job"
)

// Secrets returns what must be hidden before a job's output is passed on: the secrets and tokens of the job and its cluster, in the
// forms in which they may be printed, and the variables that the job was submitted with.
func (c *Client) Secrets(ctx context.Context, id string) (values []string, variables map[string]string, err error) {
	j, err := c.open(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	stored := [][]byte{j.Def.GetSecret()}
	if cluster, err := c.store.OpenCluster(ctx); err == nil {
		stored = append(stored, cluster.Def.GetSecret())
	} else if !errors.Is(err, job.ErrNotFound) && j.Def.GetSubmission() != nil {
		return nil, nil, err
	}
	for _, secret := range stored {
		values = append(values, auth.HTTPToken(secret), hex.EncodeToString(secret), base64.StdEncoding.EncodeToString(secret))
	}
	return append(values, c.store.Credentials()...), j.Def.GetSubmission().GetEnv(), nil
}
