// Usage: node drive.js CHROMIUM URL [KEYS [SCREENSHOT.png]]
// Opens the page in a headless browser, types KEYS, and prints what it shows as JSON.
import { chromium } from "playwright-core";

const [executablePath, url, keys, screenshot] = process.argv.slice(2);
const browser = await chromium.launch({ executablePath });
try {
  const page = await browser.newPage({ viewport: { width: 680, height: 270 } });
  page.setDefaultTimeout(120_000);
  await page.goto(url);
  await page.waitForSelector("#status:not(:has-text('Loading'))");
  const shown = {};
  if (keys !== undefined && (await page.isEnabled("#text"))) {
    const settled = () =>
      page.waitForFunction(() => words.dataset.after === text.value || document.querySelector(".failed"));
    for (const key of keys) {
      await (key === "\t" ? page.keyboard.press("Tab") : page.keyboard.type(key));
      await settled();
    }
    shown.text = await page.inputValue("#text");
    shown.words = await page.$$eval("#words button", (all) => all.map((own) => own.firstChild.data));
  }
  if (screenshot) await page.screenshot({ path: screenshot });
  console.log(JSON.stringify({ ...shown, status: await page.textContent("#status") }));
} finally {
  await browser.close();
}
