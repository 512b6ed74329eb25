package embedded

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/zk/tree"
)

// The opcodes besides those of tree.OpKind.
const (
	opExists       = 3
	opGetData      = 4
	opGetACL       = 6
	opGetChildren  = 8
	opSync         = 9
	opPing         = 11
	opGetChildren2 = 12
	opMulti        = 14
	opAuth         = 100
	opSetWatches   = 101
	opClose        = -11
	opError        = -1
)

// maxIdentities bounds the credentials of one connection.
const maxIdentities = 64

// handle answers one request. It returns false if the connection must close.
func (s *Server) handle(c *conn, frame []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.session == nil {
		return false
	}
	c.session.heard = time.Now()
	d := &decoder{rest: frame}
	xid := d.int32()
	opcode := d.int32()
	body, code := s.execute(c, opcode, d)
	if d.err != nil {
		return false
	}
	if code != tree.OK {
		body = nil
	}
	c.enqueue(s.tree.Zxid, encoder{}.int32(xid).int64(s.tree.Zxid).int32(int32(code)), body)
	return opcode != opClose && code != tree.AuthFailed
}

// execute carries out a request, and returns the body and the code of its reply. A malformed request changes nothing.
func (s *Server) execute(c *conn, opcode int32, d *decoder) (encoder, tree.Code) {
	switch opcode {
	case opPing:
		return nil, tree.OK
	case opSync:
		return encoder{}.string(d.string()), tree.OK
	case opExists, opGetData, opGetChildren, opGetChildren2:
		return s.get(c, opcode, d.string(), d.bool())
	case opGetACL:
		path := d.string()
		node, code := s.tree.Read(c.caller, path, tree.PermRead|tree.PermAdmin)
		stat, _ := s.tree.Stat(path)
		return encoder{}.acl(c.caller.Visible(node.ACL)).stat(stat), code
	case opMulti:
		return s.multi(c, d)
	case opAuth:
		d.int32() // a type, which is always 0
		scheme := d.string()
		credentials := d.bytes()
		return nil, c.authenticate(scheme, credentials)
	case opSetWatches:
		s.restoreWatches(c, d.int64(), vector(d, d.string), vector(d, d.string), vector(d, d.string))
		return nil, tree.OK
	case opClose:
		closing := c.session
		s.detach(c)
		s.closeSession(closing)
		return nil, tree.OK
	}
	op, known := d.op(tree.OpKind(opcode))
	if !known || d.err != nil {
		return nil, tree.Unimplemented
	}
	outcome := s.apply(c, op)
	if outcome.Code != tree.OK {
		return nil, outcome.Code
	}
	return encoder{}.result(op.Kind, outcome.Results[0]), tree.OK
}

// get answers the four requests that read a znode, and sets the watch that they may ask for.
func (s *Server) get(c *conn, opcode int32, path string, watched bool) (body encoder, code tree.Code) {
	stat, exists := s.tree.Stat(path)
	node, code := s.tree.Read(c.caller, path, tree.PermRead)
	// Exists ignores ACLs, and is the only read that can watch a missing znode.
	if watched && (code == tree.OK || opcode == opExists) {
		s.addWatch(c, watch{path: path, children: opcode == opGetChildren || opcode == opGetChildren2})
	}
	switch {
	case opcode == opExists && exists:
		return body.stat(stat), tree.OK
	case code != tree.OK:
		return nil, code
	case opcode == opGetData:
		return body.bytes(node.Data).stat(stat), code
	case opcode == opGetChildren:
		return body.strings(s.tree.Children(path)), code
	}
	return body.strings(s.tree.Children(path)).stat(stat), code
}

// apply runs a transaction.
func (s *Server) apply(c *conn, ops ...tree.Op) tree.Outcome {
	if s.readOnly {
		return tree.Outcome{Code: tree.NoAuth}
	}
	outcome := s.tree.Apply(c.caller, time.Now().UnixMilli(), ops...)
	s.committed(outcome)
	return outcome
}

// result appends what the reply to a successful op holds.
func (e encoder) result(kind tree.OpKind, result tree.Result) encoder {
	switch kind {
	case tree.Create:
		return e.string(result.Path)
	case tree.Create2:
		return e.string(result.Path).stat(result.Stat)
	case tree.SetData, tree.SetACL:
		return e.stat(result.Stat)
	}
	return e
}

// multi runs a transaction of several ops. A refusal goes into the reply's body, op by op, and not into its header.
func (s *Server) multi(c *conn, d *decoder) (body encoder, code tree.Code) {
	var ops []tree.Op
	for {
		kind := tree.OpKind(d.int32())
		done := d.bool()
		d.int32() // an error code, which only replies use
		if done && d.err == nil {
			break
		}
		op, known := d.op(kind)
		if !known || kind == tree.SetACL || d.err != nil {
			return nil, tree.Unimplemented
		}
		ops = append(ops, op)
	}
	outcome := s.apply(c, ops...)
	for i, op := range ops {
		if outcome.Code == tree.OK {
			body = body.int32(int32(op.Kind)).bool(false).int32(0).result(op.Kind, outcome.Results[i])
			continue
		}
		verdict := tree.OK
		if i == len(outcome.Results) {
			verdict = outcome.Code
		} else if i > len(outcome.Results) {
			verdict = tree.NotTried
		}
		body = body.int32(opError).bool(false).int32(int32(verdict)).int32(int32(verdict))
	}
	return body.int32(opError).bool(true).int32(-1), tree.OK
}

// authenticate adds an identity to a connection. It cannot tell a wrong password, which only makes an identity that no
// ACL names.
func (c *conn) authenticate(scheme string, credentials []byte) tree.Code {
	if scheme == "ip" {
		return tree.OK
	}
	if scheme != "digest" || len(c.caller.Digests) == maxIdentities {
		return tree.AuthFailed
	}
	if digest := tree.Digest(credentials); !slices.Contains(c.caller.Digests, digest) {
		c.caller.Digests = append(c.caller.Digests, digest)
	}
	return tree.OK
}
