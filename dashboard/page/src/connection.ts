// The one state machine that connects a page to its server. It knows nothing of what the frames say.
//
//   phase       means                                           left when
//   connecting  no frame has come yet                           a frame comes, or none does in time
//   live        frames come, at least one a second              the socket closes, or falls silent
//   lost        the server or its ZooKeeper does not answer     a frame comes, or the browser moves to a peer
//   ended       the job has ended, and the page has all of it   the server goes, or the job is replaced or removed
//   exited      the same, and its master has gone               a server answers here again
//   absent      there is no such job, or no longer              there is one
//   locked      the server wants a token                        the viewer gives it
//
// In every phase but live, a loop asks the server what the matter is. It asks with plain requests, since a socket that
// is refused gives no reason, and browsers delay each new socket after one has failed.

import { type Access, call, type Frame, isRefusal, NoAnswer, openSocket, Refusal } from "./api";
import { Peers } from "./peers";

/** All in milliseconds. The server sends a frame each second, so a loss shows within three. */
const silenceLimit = 2400;
const askTimeout = 1500;
const retryDelay = 400;
const endedDelay = 1000;
/** How long one of a socket's first frames may take. They can be megabytes, on a slow line. */
const loadingLimit = 15_000;
/** Frames often come in a burst, which is drawn once. */
const paintDelay = 50;

const noWebSocket = "the server answers, but no WebSocket reaches it; a proxy must pass the header Upgrade on";

export type Phase = "connecting" | "live" | "lost" | "ended" | "exited" | "absent" | "locked";

/** What a page shows. Paths are below the API's root. */
export interface Subject<Data> {
  /** The path of its feed. */
  feed: string;
  /** A path that can be read if the feed can. */
  probe?: string;
  /** Returns the data with one more frame applied. It changes nothing in place. */
  apply(data: Data | undefined, frame: Frame): Data | undefined;
  /** For data to which no frame can add, returns a path that can be read until the subject is replaced or removed. */
  finalProbe?(data: Data): string | undefined;
}

export interface Status {
  phase: Phase;
  /** The cause of the phase, where that has several. */
  reason?: string;
  /** When the server was last heard, by the browser's clock. */
  heard: number;
  access: Access;
}

export interface State<Data> extends Status {
  data?: Data;
}

const pause = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Reads a path, and returns the error, or undefined if there is none. */
function errorOf(path: string): Promise<Error | undefined> {
  return call(path, { timeout: askTimeout }).then(
    () => undefined,
    (error) => error,
  );
}

/** Follows a subject through restarts of the server, and over to a standby. */
export class Connection<Data> {
  private state: State<Data>;
  private peers: Peers;
  private socket?: WebSocket;
  /** Until when the socket is left to send its first frames, or 0 once it has. */
  private loadingUntil = 0;
  /** Why the last socket has closed, unless something else has explained that. */
  private feedTrouble?: string;
  /** The number of the socket's last snapshot or delta, or 0. */
  private n = 0;
  private silenceTimer = 0;
  /** The timer of a paint that is due, or 0. */
  private paintTimer = 0;
  private recovering = false;
  private closed = false;

  constructor(
    private readonly subject: Subject<Data>,
    access: Access,
    private readonly show: (state: State<Data>) => void,
  ) {
    this.state = { phase: "connecting", heard: Date.now(), access };
    this.peers = new Peers(access);
    this.open();
  }

  close(): void {
    this.closed = true;
    this.dropSocket();
    clearTimeout(this.paintTimer);
  }

  /** Takes in what the viewer may do now, for instance with a token that was typed. */
  setAccess(access: Access): void {
    if (JSON.stringify(access) === JSON.stringify(this.state.access)) return;
    if (access.fingerprint !== this.peers.access.fingerprint) this.peers = new Peers(access);
    this.state = { ...this.state, access };
    this.paint();
  }

  private open(): void {
    this.dropSocket();
    this.n = 0;
    this.socket = openSocket(this.subject.feed);
    this.socket.onmessage = (message) => this.receive(JSON.parse(message.data));
    this.socket.onclose = ({ reason }) => {
      this.feedTrouble = reason || (this.n === 0 ? noWebSocket : undefined);
      this.dropSocket();
      this.recover();
    };
    this.loadingUntil = Date.now() + loadingLimit;
    this.expectFrame();
  }

  private dropSocket(): void {
    clearTimeout(this.silenceTimer);
    this.loadingUntil = 0;
    if (!this.socket) return;
    this.socket.onmessage = null;
    this.socket.onclose = null;
    this.socket.close();
    this.socket = undefined;
  }

  /** A silent socket stays open, so that a server which was only frozen is back with its next frame. */
  private expectFrame(): void {
    clearTimeout(this.silenceTimer);
    this.silenceTimer = setTimeout(() => this.recover(), silenceLimit);
  }

  private receive(frame: Frame): void {
    if (frame.kind === "delta" && frame.n !== this.n + 1) {
      this.open();
      return;
    }
    if (frame.kind !== "history") this.n = frame.n;
    this.loadingUntil = frame.kind === "delta" ? 0 : Date.now() + loadingLimit;
    this.expectFrame();
    this.peers.add(frame.health?.peers ?? []);
    const data = this.subject.apply(this.state.data, frame);
    this.state = { phase: "live", heard: Date.now(), access: this.state.access, data };
    if (frame.kind === "snapshot") this.paint();
    else this.paintTimer ||= setTimeout(() => this.paint(), paintDelay);
  }

  private paint(): void {
    clearTimeout(this.paintTimer);
    this.paintTimer = 0;
    if (!this.closed) this.show(this.state);
  }

  private enter(phase: Phase, reason?: string): void {
    this.feedTrouble = undefined;
    if (phase === this.state.phase && reason === this.state.reason) return;
    this.state = { ...this.state, phase, reason };
    this.paint();
  }

  private finalProbe(): string | undefined {
    return this.state.data && this.subject.finalProbe?.(this.state.data);
  }

  /** Whether there is no more to find out. A frame may come at any moment. */
  private settled(): boolean {
    return this.closed || this.state.phase === "live";
  }

  /** Leaves the phase live, and keeps finding out what the matter is until frames come again. */
  private async recover(): Promise<void> {
    if (this.state.phase === "live") this.enter(this.finalProbe() ? "ended" : "lost", this.feedTrouble);
    if (this.recovering) return;
    this.recovering = true;
    while (!this.settled()) {
      await this.examine();
      await pause(this.finalProbe() ? endedDelay : retryDelay);
    }
    this.recovering = false;
  }

  /** Asks the server, and then its ZooKeeper. If both answer, it opens the feed. */
  private async examine(): Promise<void> {
    const access = await call<Access>("access", { timeout: askTimeout }).catch((error: Error) => error);
    if (this.settled()) return;
    if (isRefusal(access, 401)) return this.enter("locked", access.message);
    if (access instanceof Error) return this.serverIsGone(access.message);
    if (access.job !== this.state.access.job) {
      return this.serverIsGone(`this address now serves ${access.job ? `job ${access.job}` : "other jobs"}`);
    }
    this.setAccess(access);

    const finalProbe = this.finalProbe();
    let error = finalProbe ? await errorOf(finalProbe) : undefined;
    if (finalProbe && !error && !this.settled()) {
      this.state = { ...this.state, heard: Date.now() };
      return this.enter("ended");
    }
    if (this.subject.probe && !(error instanceof NoAnswer)) error = await errorOf(this.subject.probe);
    // No answer may mean that the server has gone meanwhile.
    const gone = error instanceof NoAnswer && (await errorOf("access"));
    if (this.settled()) return;
    if (gone) return this.serverIsGone(gone.message);
    if (isRefusal(error, 404)) return this.enter("absent", error.message);
    if (error) return this.enter("lost", error instanceof Refusal ? error.message : "ZooKeeper is away");
    if (this.feedTrouble) this.enter("lost", this.feedTrouble);
    if (Date.now() > this.loadingUntil) this.open();
  }

  private async serverIsGone(reason: string): Promise<void> {
    const { access } = this.state;
    // The standbys of a job that has ended exit too, so moving to one would lose the ending.
    if (access.job && this.finalProbe()) return this.enter("exited");
    this.enter("lost", reason);
    // Behind a proxy, it is for the proxy to find another server.
    const target = access.proxied ? undefined : await this.peers.find(access.token);
    if (!target || this.settled()) return;
    location.replace(target);
    // A second try would cancel this one.
    await pause(loadingLimit);
  }
}
