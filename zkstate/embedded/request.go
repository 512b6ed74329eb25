package embedded

import (
	"slices"
	"time"

	"github.com/muster/muster/internal/ztree"
)

// Opcodes besides those of ztree.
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

	maxIdentities = 64
)

// handle answers one request. It returns false if the connection must close.
func (s *Server) handle(c *conn, frame []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.session == nil {
		return false
	}
	c.session.heard = time.Now()
	d := &decoder{rest: frame}
	xid, opcode := d.int32(), d.int32()
	body, code := s.execute(c, opcode, d)
	if d.err != nil {
		return false
	}
	if code != ztree.OK {
		body = nil
	}
	c.enqueue(s.tree.Zxid, encoder{}.int32(xid).int64(s.tree.Zxid).int32(int32(code)), body)
	return opcode != opClose && code != ztree.AuthFailed
}

// execute changes nothing if the request is malformed.
func (s *Server) execute(c *conn, opcode int32, d *decoder) (encoder, ztree.Code) {
	switch opcode {
	case opPing:
		return nil, ztree.OK
	case opSync:
		return encoder{}.string(d.string()), ztree.OK
	case opExists, opGetData, opGetChildren, opGetChildren2:
		return s.get(c, opcode, d.string(), d.bool())
	case opGetACL:
		path := d.string()
		node, code := s.tree.Read(c.caller, path, ztree.PermRead|ztree.PermAdmin)
		stat, _ := s.tree.Stat(path)
		return encoder{}.acl(c.caller.Visible(node.ACL)).stat(stat), code
	case opMulti:
		return s.multi(c, d)
	case opAuth:
		_, scheme, credentials := d.int32(), d.string(), d.bytes()
		return nil, c.authenticate(scheme, credentials)
	case opSetWatches:
		s.restoreWatches(c, d.int64(), vector(d, d.string), vector(d, d.string), vector(d, d.string))
		return nil, ztree.OK
	case opClose:
		closing := c.session
		s.detach(c)
		s.closeSession(closing)
		return nil, ztree.OK
	}
	op, known := d.op(ztree.OpKind(opcode))
	if !known || d.err != nil {
		return nil, ztree.Unimplemented
	}
	outcome := s.apply(c, op)
	if outcome.Code != ztree.OK {
		return nil, outcome.Code
	}
	return encoder{}.result(op.Kind, outcome.Results[0]), ztree.OK
}

func (s *Server) get(c *conn, opcode int32, path string, watched bool) (body encoder, code ztree.Code) {
	stat, exists := s.tree.Stat(path)
	node, code := s.tree.Read(c.caller, path, ztree.PermRead)
	// Exists ignores ACLs, and is the only read that can watch a missing znode.
	if watched && (code == ztree.OK || opcode == opExists) {
		s.addWatch(c, watch{path: path, children: opcode == opGetChildren || opcode == opGetChildren2})
	}
	switch {
	case opcode == opExists && exists:
		return body.stat(stat), ztree.OK
	case code != ztree.OK:
		return nil, code
	case opcode == opGetData:
		return body.bytes(node.Data).stat(stat), code
	case opcode == opGetChildren:
		return body.strings(s.tree.Children(path)), code
	}
	return body.strings(s.tree.Children(path)).stat(stat), code
}

func (s *Server) apply(c *conn, ops ...ztree.Op) ztree.Outcome {
	outcome := s.tree.Apply(c.caller, time.Now().UnixMilli(), ops...)
	s.committed(outcome)
	return outcome
}

func (e encoder) result(kind ztree.OpKind, result ztree.Result) encoder {
	switch kind {
	case ztree.Create:
		return e.string(result.Path)
	case ztree.Create2:
		return e.string(result.Path).stat(result.Stat)
	case ztree.SetData, ztree.SetACL:
		return e.stat(result.Stat)
	}
	return e
}

// multi reports a refusal in its body, op by op, and not in the reply's header.
func (s *Server) multi(c *conn, d *decoder) (body encoder, code ztree.Code) {
	var ops []ztree.Op
	for {
		kind, done, _ := ztree.OpKind(d.int32()), d.bool(), d.int32()
		if done && d.err == nil {
			break
		}
		op, known := d.op(kind)
		if !known || kind == ztree.SetACL || d.err != nil {
			return nil, ztree.Unimplemented
		}
		ops = append(ops, op)
	}
	outcome := s.apply(c, ops...)
	for i, op := range ops {
		if outcome.Code == ztree.OK {
			body = body.int32(int32(op.Kind)).bool(false).int32(0).result(op.Kind, outcome.Results[i])
			continue
		}
		verdict := ztree.OK
		if i == len(outcome.Results) {
			verdict = outcome.Code
		} else if i > len(outcome.Results) {
			verdict = ztree.NotTried
		}
		body = body.int32(opError).bool(false).int32(int32(verdict)).int32(int32(verdict))
	}
	return body.int32(opError).bool(true).int32(-1), ztree.OK
}

// authenticate cannot tell a wrong password: that only makes an identity which no ACL names.
func (c *conn) authenticate(scheme string, credentials []byte) ztree.Code {
	if scheme == "ip" {
		return ztree.OK
	}
	if scheme != "digest" || len(c.caller.Digests) == maxIdentities {
		return ztree.AuthFailed
	}
	if digest := ztree.Digest(credentials); !slices.Contains(c.caller.Digests, digest) {
		c.caller.Digests = append(c.caller.Digests, digest)
	}
	return ztree.OK
}
