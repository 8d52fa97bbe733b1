"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [west, south, east, north] = data.bounds;
const bounds = L.latLngBounds([south, west], [north, east]);

// The images are in degrees. Narrowing longitude keeps their shapes true without resampling them.
const narrowing = Math.cos((bounds.getCenter().lat * Math.PI) / 180);
const crs = L.extend({}, L.CRS.EPSG4326, {
  transformation: new L.Transformation(narrowing / 180, 1, -1 / 180, 0.5),
  wrapLng: undefined,
});
const map = L.map("map", { crs, zoomSnap: 0.1, minZoom: 3, maxZoom: 19 }).fitBounds(bounds);
const image = L.imageOverlay(data.views[0].images[0], bounds).addTo(map);
L.control.scale({ imperial: false }).addTo(map);
map.on("click", ({ latlng }) => {
  const { lat, lng } = L.CRS.Earth.wrapLatLng(latlng);
  map.openPopup(`Latitude ${lat.toFixed(4)}, longitude ${lng.toFixed(4)}`, latlng);
});

// Users' names reach the page only as `textContent`. Leaflet would read a string as HTML.
function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function number(value) {
  if (value === null) return "no forecast";
  return value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });
}

const outlines = data.districts.map(({ name, shape }) =>
  L.geoJSON(shape, { style: { color: "#555", weight: 1.5, fillOpacity: 0 } })
    .bindTooltip(element("span", name), { sticky: true })
    .addTo(map),
);

function legendEntry([label, colour]) {
  const [entry, swatch] = [element("li", label), element("i", "")];
  swatch.style.background = colour;
  entry.prepend(swatch);
  return entry;
}

function tableRow(values, position) {
  const row = element("tr", "");
  const texts = [data.districts[position].name, ...values.map(number)];
  row.append(...texts.map((text) => element("td", text)));
  row.onclick = () => map.fitBounds(outlines[position].getBounds());
  return row;
}

function show() {
  const [view, day] = [data.views[byId("view").selectedIndex], byId("day").valueAsNumber];
  const [flooded, expected] = data.totals[day].map(number);
  image.setUrl(view.images[day] ?? view.images[0]);
  byId("date").textContent = data.days[day];
  byId("totals").textContent =
    `On ${data.days[day]}, ${flooded} km² of flood is outlined, and ${expected} km² is expected.`;
  byId("legend").replaceChildren(...[...view.legend, ["No forecast", "white"]].map(legendEntry));
  byId("districts")?.replaceChildren(...data.rows[day].map(tableRow));
}

byId("view").append(...data.views.map(({ title }) => element("option", title)));
byId("view").oninput = byId("day").oninput = show;
show();
