// The other addresses at which this page is served: those of a job's masters, or of a cluster's schedulers.
//
// A page that moves to another address loses its storage, so it takes the list along in the URL's fragment. Anybody can
// write such a URL, and any server can show a fingerprint. So the token is sent only to addresses that a server has
// named, or that came in a URL which also had the token.

import type { Access } from "./api";

const maxPeers = 32;
const probeTimeout = 1500;

export class Peers {
  /** Whether each address may be sent the token. The latest is last. */
  private readonly trusted = new Map<string, boolean>();
  private readonly storageKey: string;

  constructor(readonly access: Access) {
    this.storageKey = `peers ${access.fingerprint}`;
    for (const [address, trusted] of this.stored()) this.trusted.set(address, trusted);
    const handed = new URLSearchParams(location.hash.slice(1));
    if (!handed.has("peer")) return;
    history.replaceState(null, "", location.pathname + location.search);
    this.add(handed.getAll("peer"), access.token !== "" && handed.get("token") === access.token);
  }

  /** Remembers addresses for good: a master that has left the list may come back. */
  add(addresses: string[], trusted = true): void {
    const news = addresses.filter((address) => !this.trusted.has(address) || (trusted && !this.trusted.get(address)));
    if (news.length === 0) return;
    for (const address of news) this.trusted.set(address, trusted);
    for (const address of [...this.trusted.keys()].slice(0, -maxPeers)) this.trusted.delete(address);
    try {
      sessionStorage.setItem(this.storageKey, JSON.stringify([...this.trusted]));
    } catch {
      // Without storage, only a reload forgets them.
    }
  }

  /** Returns the present view at the first other address that answers, or undefined if none does. */
  async find(token: string): Promise<URL | undefined> {
    const others = [...this.trusted.keys()].filter((address) => address !== location.host);
    const address = await Promise.any(others.map((other) => this.probe(other))).catch(() => undefined);
    if (!address) return undefined;
    const target = new URL(`${location.protocol}//${address}/${location.search}`);
    const withToken = token !== "" && this.trusted.get(address);
    const handed = [...this.trusted].filter(([, trusted]) => trusted || !withToken).map(([peer]) => peer);
    const fragment = new URLSearchParams([...new Set([...handed, location.host])].map((peer) => ["peer", peer]));
    if (withToken) {
      target.searchParams.set("token", token);
      fragment.set("token", token);
    }
    target.hash = fragment.toString();
    return target;
  }

  /** It fails unless a server with this page's token answers. Another job's master may have taken the address over. */
  private async probe(address: string): Promise<string> {
    const response = await fetch(`${location.protocol}//${address}/healthz`, {
      signal: AbortSignal.timeout(probeTimeout),
    });
    if (response.headers.get("Muster-Fingerprint") !== this.access.fingerprint) throw new Error("a stranger");
    return address;
  }

  private stored(): [string, boolean][] {
    try {
      return JSON.parse(sessionStorage.getItem(this.storageKey) ?? "[]");
    } catch {
      return [];
    }
  }
}
