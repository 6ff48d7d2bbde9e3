import axios from "axios";

const client = axios.create({
  baseURL: process.env.PROVIDER_URL,
  headers: { Authorization: `Bearer ${process.env.SHOP_KEY}` },
  timeout: 60_000,
});

export async function request() {
  const { data } = await client.post("/v1/charges", { amount: 500 });
  return data.id;
}
