// The line view: a tile for each station.

import { path } from "./api.js";
import { fill, h } from "./dom.js";
import { follow } from "./feed.js";
import { Tile } from "./tile.js";

export function lineView(main, { signal }) {
  const grid = h("div.line");
  const tiles = new Map();
  fill(main, grid);
  follow(({ line, silentS }) => {
    if (!line) return;
    const names = line.stations.map((station) => station.name);
    if (names.join() !== [...tiles.keys()].join()) {
      tiles.clear();
      for (const name of names) tiles.set(name, new Tile(path`#/station/${name}`));
      const rows = Math.ceil(Math.sqrt(names.length / 4));
      grid.style.setProperty("--columns", Math.ceil(names.length / rows));
      fill(grid, [...tiles.values()].map((tile) => tile.element));
    }
    for (const station of line.stations) tiles.get(station.name).show(station, line.status, silentS);
  }, signal);
}
