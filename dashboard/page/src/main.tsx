import { render } from "preact";
import { Live } from "./live";
import { Page } from "./views";
import "./style.css";

const root = document.body.appendChild(document.createElement("div"));

new Live((view) => {
  if (view.status) document.title = `${view.status.job}: ${view.status.state} · Muster`;
  render(<Page {...view} />, root);
}).connect();
