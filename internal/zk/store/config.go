package store

import (
	"cmp"
	"crypto/tls"
	"os"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/base/tlsfiles"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// Defaults and bounds of Config.
const (
	DefaultServers        = "127.0.0.1:2181"
	DefaultRoot           = "/muster"
	DefaultSessionTimeout = 10 * time.Second

	minSessionTimeout  = 100 * time.Millisecond
	maxSessionTimeout  = 24 * time.Hour
	maxPrefixBytes     = 256
	maxSecretFileBytes = 64 << 10
)

// Config has the fields of zkstate.Config, which documents them, so that one converts to the other.
type Config struct {
	Servers        string
	Root           string
	Auth           string
	SessionTimeout time.Duration
	TLS            *tls.Config
	Log            logrus.FieldLogger
}

// Resolve fills empty fields from the environment and the defaults, and checks the result.
func (c Config) Resolve() (resolved session.Config, root string, err error) {
	resolved = session.Config{
		Timeout: c.SessionTimeout,
		Auth:    cmp.Or(c.Auth, os.Getenv("MUSTER_ZK_AUTH")),
		TLS:     c.TLS,
		Log:     c.Log,
	}
	if resolved.Log == nil {
		log := logrus.New()
		log.SetLevel(logrus.WarnLevel)
		resolved.Log = log
	}
	if resolved.Ensemble, err = session.ParseEnsemble(c.servers()); err != nil {
		return resolved, "", err
	}
	if resolved.Timeout, err = sessionTimeout(resolved.Timeout); err != nil {
		return resolved, "", err
	}
	if file := os.Getenv("MUSTER_ZK_AUTH_FILE"); resolved.Auth == "" && file != "" {
		if resolved.Auth, err = ReadSecret(file); err != nil {
			return resolved, "", err
		}
	}
	if user, password, _ := strings.Cut(resolved.Auth, ":"); resolved.Auth != "" && (user == "" || password == "") {
		return resolved, "", fault.New(job.ErrInvalid, "the ZooKeeper credentials are not of the form user:password")
	}
	if resolved.TLS == nil {
		if resolved.TLS, err = tlsfiles.FromEnv("MUSTER_ZK_TLS").Load("zk-tls"); err != nil {
			return resolved, "", err
		}
	}
	given := cmp.Or(c.Root, os.Getenv("MUSTER_ZK_ROOT"), DefaultRoot)
	root = "/" + strings.Trim(strings.TrimSpace(given), "/")
	if !session.ValidPath(root) || root == "/" || len(resolved.Ensemble.Chroot+root) > maxPrefixBytes {
		return resolved, "", fault.New(job.ErrInvalid,
			"bad zk-root %q; use a znode path such as /muster, of at most %d bytes with the chroot", given, maxPrefixBytes)
	}
	return resolved, root, nil
}

func (c Config) servers() string { return cmp.Or(c.Servers, os.Getenv("MUSTER_ZK"), DefaultServers) }

// sessionTimeout returns the given timeout, or else the environment's or the default, if it is within the bounds.
func sessionTimeout(given time.Duration) (timeout time.Duration, err error) {
	if value := os.Getenv("MUSTER_SESSION_TIMEOUT"); given == 0 && value != "" {
		if given, err = text.Duration(value); err != nil {
			return 0, fault.New(job.ErrInvalid, "MUSTER_SESSION_TIMEOUT: %v", err)
		}
	}
	timeout = cmp.Or(given, DefaultSessionTimeout)
	if timeout < minSessionTimeout || timeout > maxSessionTimeout {
		return 0, fault.New(job.ErrInvalid, "session-timeout is %s; use %s to %s", timeout, minSessionTimeout, maxSessionTimeout)
	}
	return timeout, nil
}

// ReadSecret returns the one line of a file, without the blanks around it.
func ReadSecret(file string) (string, error) {
	raw, err := text.ReadFile(file, maxSecretFileBytes)
	if err != nil {
		return "", fault.New(job.ErrInvalid, "cannot read a secret: %v", err)
	}
	content, err := text.Decode(raw)
	if err != nil {
		return "", fault.New(job.ErrInvalid, "%s: %v", file, err)
	}
	secret := strings.TrimSpace(content)
	if secret == "" || strings.Contains(secret, "\n") {
		return "", fault.New(job.ErrInvalid, "%s must hold the secret on exactly one line", file)
	}
	return secret, nil
}
